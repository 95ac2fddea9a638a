// Chooses how many bytes go into one request. Large requests are faster, but a proxy may refuse them, or hold one
// back until it is whole, for so long that the server gives up waiting.

const LEAST_BYTES = 1_000_000; // nginx allows this much by default
const MOST_BYTES = 32_000_000;
const AIMED_MS = 5000;

export class SliceSizer {
  #size = LEAST_BYTES;
  #most = MOST_BYTES;

  /**
   * @param {Blob} bytes
   * @param {(slice: Blob) => Promise<void>} send
   * @returns {Promise<number>} How many of the first bytes it has sent.
   */
  async sendStart(bytes, send) {
    const slice = bytes.slice(0, this.#size);
    const start = performance.now();
    try {
      await send(slice);
    } catch (error) {
      this.#most = Math.max(LEAST_BYTES, Math.floor(slice.size / 4));
      this.#size = LEAST_BYTES;
      throw error;
    }
    const fitting = Math.floor((slice.size * AIMED_MS) / (performance.now() - start + 1));
    this.#size = Math.min(Math.max(fitting, LEAST_BYTES), this.#most);
    return slice.size;
  }
}
