// The dataset gallery: an overlay over the editor that shows each item as it will be trained.

import { openDialog } from "../views/dialog.js";

/** @param {{ folder: string, options?: Record<string, unknown> }} dataset Load Dataset's widgets. */
export function openGallery({ folder }) {
  openDialog({ title: folder, content: [], large: true });
}
