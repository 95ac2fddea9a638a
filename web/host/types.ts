// ComfyUI's published types, with the few members that Graft uses and that they leave out.
// Only the type checker reads this file. JSDoc imports it as "types.js".

import type { ComfyApp, ComfyExtension, DOMWidget, DOMWidgetOptions } from "@comfyorg/comfyui-frontend-types";

type LGraphNode = Parameters<NonNullable<ComfyExtension["nodeCreated"]>>[0];
type BaseWidget = NonNullable<LGraphNode["widgets"]>[number];

export type Graph = NonNullable<LGraphNode["graph"]>;

/** A workflow as the editor saves it, and as the server runs it. */
export type EditorGraph = NonNullable<Parameters<ComfyApp["loadGraphData"]>[0]>;
export type ApiGraph = Parameters<ComfyApp["loadApiJson"]>[0];

/** The editor's store of saved and open workflows. */
export interface WorkflowTabs {
  activeWorkflow: { path: string } | null;
  getWorkflowByPath(path: string): unknown;
}

declare global {
  interface Window {
    LiteGraph: { createNode(type: string): LGraphNode | null };
  }
}

/** What a node's Python returned as `ui`. */
export type NodeOutput = ComfyApp["nodeOutputs"][string];

export type Widget = BaseWidget & {
  options: { advanced?: boolean; round?: number };
  /** The reactive state that the Vue renderer draws from. */
  _state?: Pick<BaseWidget, "options">;
  /** What the canvas calls for a click on it. */
  onClick?(click: unknown): void;
};

/** The callbacks through which the editor tells a node what has happened to it. */
export interface NodeCallbacks {
  onAdded?(graph: unknown): void;
  onRemoved?(): void;
  onExecuted?(output: NodeOutput): void;
  onGraphConfigured?(): void;
}

/** A node in the editor's graph. */
export type GraphNode = LGraphNode &
  NodeCallbacks & {
    onDragOver?(event: DragEvent): boolean;
    /** Whether the node has taken what was dropped. */
    onDragDrop?(event: DragEvent): boolean;
    addDOMWidget(
      name: string,
      type: string,
      element: HTMLElement,
      options: DOMWidgetOptions<string> & { hideInPanel?: boolean },
    ): DOMWidget<HTMLElement, string>;
  };
