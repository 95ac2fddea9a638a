// Captions that were typed and that the server has not taken yet. They outlive the gallery and the page.

/** @type {Map<string, Drafts>} */
const byFolder = new Map();

/**
 * A gallery that has been closed may still be saving, so all the galleries of a folder share their drafts.
 * @param {string} folder
 */
export function draftsOf(folder) {
  const drafts = byFolder.get(folder) ?? new Drafts(`graft.drafts.${folder}`);
  byFolder.set(folder, drafts);
  return drafts;
}

export class Drafts {
  #key;
  /** @type {Map<string, string>} By the item's id. */
  #texts;

  /** @param {string} key In the browser's local storage. */
  constructor(key) {
    this.#key = key;
    this.#texts = new Map(JSON.parse(localStorage.getItem(key) ?? "[]"));
  }

  /** @param {string} id */
  get(id) {
    return this.#texts.get(id);
  }

  /** @param {(id: string) => string | undefined} savedText */
  forgetSaved(savedText) {
    for (const [id, text] of this.#texts) {
      if (text === savedText(id)) this.set(id, undefined);
    }
  }

  /**
   * @param {string} id
   * @param {string | undefined} text Undefined forgets the draft.
   */
  set(id, text) {
    if (text === undefined) this.#texts.delete(id);
    else this.#texts.set(id, text);

    try {
      if (this.#texts.size === 0) localStorage.removeItem(this.#key);
      else localStorage.setItem(this.#key, JSON.stringify([...this.#texts]));
    } catch {
      // The editor's workflows can fill the storage. The drafts then last as long as the page.
    }
  }
}
