// Sends files to the server as one stream of bytes, in slices. So many small files need few requests, and a large
// one passes a proxy's limit on their size.

/** @import { Outcome } from "../host/upload-routes.js" */
/** @import { Dropped } from "./dropped.js" */
/** @import { UploadCard } from "./card.js" */
import { explain } from "../host/requests.js";
import { beginUpload, ConnectionLost, finishUpload, sendBytes } from "../host/upload-routes.js";
import { formatAmount, formatBytes, formatCount } from "../views/format.js";
import { SliceSizer } from "./slices.js";

const SLICE_FILES = 500;
const RETRY_PAUSES_MS = [200, 1000, 3000, 6000, 10_000];

/**
 * After Cancel or a fault, the server still keeps the files that are whole.
 * @param {string} folder
 * @param {Dropped} dropped
 * @param {UploadCard} card
 * @returns {Promise<Outcome>}
 */
export async function transfer(folder, { files, unreadable }, card) {
  // In this order a caption comes right after its picture.
  const sorted = files.toSorted((a, b) => (a.path < b.path ? -1 : 1));
  const { upload, wanted } = await beginUpload(
    folder,
    sorted.map(({ path, file }) => [path, file.size]),
  );

  const faults = [];
  try {
    const stream = wanted.flatMap((index) => sorted[index]?.file ?? []);
    await sendAll(upload, stream, card);
  } catch (error) {
    if (!card.signal.aborted) faults.push(explain(error));
  }
  const outcome = await finish(upload, card);
  return { ...outcome, refused: [...unreadable, ...outcome.refused], notes: [...faults, ...outcome.notes] };
}

/**
 * @param {string} upload
 * @param {File[]} files
 * @param {UploadCard} card
 */
async function sendAll(upload, files, card) {
  const total = files.reduce((sum, { size }) => sum + size, 0);
  let wholeFiles = 0;
  let wholeBytes = 0;

  /** @param {number} sent */
  function showProgress(sent) {
    for (let next = files[wholeFiles]; next && wholeBytes + next.size <= sent; next = files[wholeFiles]) {
      wholeBytes += next.size;
      wholeFiles += 1;
    }
    const count = `${formatCount(wholeFiles)} of ${formatAmount(files.length, "file")}`;
    card.showProgress(`${count} · ${formatBytes(sent)} of ${formatBytes(total)}`, total ? sent / total : 1);
  }

  const sizer = new SliceSizer();
  let offset = 0;
  showProgress(offset);
  for (let first = 0; first < files.length; first += SLICE_FILES) {
    // A blob only refers to its files. The browser reads them as it sends.
    let rest = new Blob(files.slice(first, first + SLICE_FILES));
    while (rest.size > 0) {
      /** @param {Blob} slice */
      const send = (slice) => sendBytes(upload, offset, slice, card.signal, (sent) => showProgress(offset + sent));
      const size = await retrying(card, () => sizer.sendStart(rest, send));
      offset += size;
      rest = rest.slice(size);
    }
  }
}

/**
 * @param {UploadCard} card
 * @param {() => Promise<number>} send
 */
async function retrying(card, send) {
  for (const pause of RETRY_PAUSES_MS) {
    card.signal.throwIfAborted();
    try {
      return await send();
    } catch (error) {
      if (card.signal.aborted || !(error instanceof ConnectionLost)) throw error;
    }
    card.showProgress("The connection is lost. Trying again…");
    await new Promise((resolve) => {
      setTimeout(resolve, pause);
      card.signal.addEventListener("abort", resolve);
    });
  }
  throw new Error("The connection was lost, or a file changed while it was being sent.");
}

/**
 * @param {string} upload
 * @param {UploadCard} card
 */
async function finish(upload, card) {
  card.showProgress("Adding to the dataset…");
  while (true) {
    const { unpacked, to_unpack: total, outcome } = await finishUpload(upload, card.signal.aborted);
    if (outcome) return outcome;
    if (unpacked >= total) card.showProgress("Adding to the dataset…");
    else card.showProgress(`Unpacking · ${formatBytes(unpacked)} of ${formatBytes(total)}`, unpacked / total);
  }
}
