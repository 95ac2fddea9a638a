// Calls the routes of the Python's nodes/routes/catalogue.py and nodes/routes/uploads.py.

import { get, post, routeUrl } from "./requests.js";

/**
 * A folder with media in or below it, or a file that lists a dataset.
 * @typedef {object} DatasetEntry
 * @property {string} folder As it is typed into Load Dataset.
 * @property {Record<string, number>} counts By a noun, such as "picture".
 * @property {string} cover Empty if it has no picture or video.
 * @property {number} updated Seconds since 1970.
 * @property {DatasetEntry[]} inside
 * @property {boolean} is_file
 * @property {boolean} is_partial Whether it has more than was counted.
 */

/**
 * What has become of an upload's files.
 * @typedef {object} Outcome
 * @property {string} folder As it is typed into Load Dataset.
 * @property {number} added
 * @property {number} already_there
 * @property {number} litter
 * @property {number} left_out Because the upload stopped early.
 * @property {string[]} replaced
 * @property {[string, string][]} renamed The name as it was dropped, and as it is now.
 * @property {[string, string][]} refused The name, and the reason.
 * @property {string[]} notes
 */

/** The answers of a proxy that finds the request too large, or has lost the server for a moment. */
const PROXY_FAULTS = [413, 502, 503, 504];

/** Sending the same bytes again, or fewer of them, may succeed. */
export class ConnectionLost extends Error {}

/** @returns {Promise<DatasetEntry[]>} */
export function fetchDatasets() {
  return get("datasets");
}

/** All that can be typed into Load Dataset, in alphabetical order. */
export async function fetchDatasetNames() {
  /** @type {(entry: DatasetEntry) => string[]} */
  const names = ({ folder, inside }) => [folder, ...inside.flatMap(names)];
  const entries = await fetchDatasets();
  return entries.toSorted((a, b) => a.folder.localeCompare(b.folder)).flatMap(names);
}

/** @param {DatasetEntry} entry */
export function coverUrl({ cover, updated }) {
  return routeUrl("datasets/cover", { file: cover, time: String(updated) });
}

/**
 * Throws the reason if nothing can be added under this name.
 * @param {string} folder
 * @returns {Promise<{ folder: string, exists: boolean }>}
 */
export function fetchTarget(folder) {
  return get("upload/target", { folder });
}

/**
 * @param {string} folder
 * @param {[string, number][]} files Paths and sizes.
 * @returns {Promise<{ upload: string, wanted: number[] }>} The indices of the files to send, end to end.
 */
export async function beginUpload(folder, files) {
  const response = await post("upload/begin", {}, { folder, files, language: navigator.language });
  return response.json();
}

/**
 * It uses XMLHttpRequest, since `fetch` does not tell how much it has sent.
 * @param {string} upload
 * @param {number} offset
 * @param {Blob} bytes
 * @param {AbortSignal} signal
 * @param {(sent: number) => void} onProgress
 * @returns {Promise<void>}
 */
export function sendBytes(upload, offset, bytes, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    signal.addEventListener("abort", abort);
    request.upload.onprogress = ({ loaded }) => onProgress(loaded);
    request.onloadend = () => {
      signal.removeEventListener("abort", abort);
      const { status, responseText } = request;
      if (status === 204) resolve();
      else if (status === 0 || PROXY_FAULTS.includes(status)) reject(new ConnectionLost());
      else reject(new Error(responseText || `ComfyUI answered ${status}.`));
    };
    request.open("POST", routeUrl("upload/bytes", { upload, offset: String(offset) }));
    request.send(bytes);
  });
}

/**
 * To be asked again until it gives the outcome.
 * @param {string} upload
 * @param {boolean} isCancelled
 * @returns {Promise<{ unpacked: number, to_unpack: number, outcome: Outcome | null }>}
 */
export async function finishUpload(upload, isCancelled) {
  const response = await post("upload/finish", isCancelled ? { upload, cancel: "" } : { upload });
  return response.json();
}
