// Tells the files that may be recipes from those that the editor opens by itself. The server decides the rest.

export const TEXT_SUFFIXES = [".toml", ".yaml", ".yml"];

// As on the server.
const MOST_TEXT_BYTES = 1_000_000;
const MOST_HEADER_BYTES = 32_000_000;
const LENGTH_BYTES = 8; // before a safetensors header

/**
 * @param {File} file
 * @returns {Promise<Blob | null>} What the server needs of it, or null if it is surely no recipe.
 */
export async function possibleRecipe(file) {
  const name = file.name.toLowerCase();
  if (name.endsWith(".safetensors")) return headerWithoutWorkflow(file);
  if (name.endsWith(".json")) {
    const mayBeOne = file.size <= MOST_TEXT_BYTES && !/"(nodes|class_type)"\s*:/.test(await file.text());
    return mayBeOne ? file : null;
  }
  // One byte over the limit is enough for the server to refuse it.
  return TEXT_SUFFIXES.some((suffix) => name.endsWith(suffix)) ? file.slice(0, MOST_TEXT_BYTES + 1) : null;
}

/** @param {File} file */
async function headerWithoutWorkflow(file) {
  if (file.size < LENGTH_BYTES) return null;
  const length = new DataView(await file.slice(0, LENGTH_BYTES).arrayBuffer()).getBigUint64(0, true);
  if (length > MOST_HEADER_BYTES - LENGTH_BYTES) return null;

  const header = file.slice(0, LENGTH_BYTES + Number(length));
  // The metadata's own keys. Within its values, quotes are escaped.
  const hasWorkflow = /[{,]\s*"(workflow|prompt)"\s*:/.test(await header.text());
  return hasWorkflow ? null : header;
}
