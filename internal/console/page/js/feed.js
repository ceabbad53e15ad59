// Incremental polling of the audit log.

import { longRequest, sendRequest } from "./api.js";
import { splitItems } from "./json.js";

// The capacity of the gateway's in-memory ring buffer of records.
const ringBufferSize = 1000;

/** The newest records that match a filter, the newest first. Each has its own JSON as source. */
export class Feed {
  records = [];
  /** Whether records left the ring buffer between two polls, so that matches may be missing. */
  gap = false;
  /** The number of searched records that are truncated, so that they could hide a match. */
  inconclusiveCount = 0;
  #last;

  constructor(filter, limit, signal) {
    Object.assign(this, { filter, limit, signal });
  }

  // The first request searches the log on disk, and later ones read the ring buffer. After an error it searches again,
  // because a restart of the gateway empties the ring buffer.
  async fetchRecords() {
    const query = `${this.filter}&limit=${this.limit}`;
    const after = this.#last;
    const isSearch = after === undefined;
    this.#last = undefined;
    const path = isSearch ? `audit/search?${query}` : `audit?${query}&after=${after}`;
    const { data, text, headers } = await sendRequest(path, { signal: this.signal, ...(isSearch && longRequest) });
    if (isSearch) Object.assign(this, { records: [], gap: false, inconclusiveCount: Number(headers.get("Inconclusive-Count")) });
    const last = Number(headers.get("Last-Seq"));
    const sources = splitItems(text);
    const added = data.map((record, i) => ({ ...record, source: sources[i] })).reverse();
    this.gap = added.length < this.limit && (this.gap || last - after > ringBufferSize);
    this.records = [...added, ...this.records].slice(0, this.limit);
    this.#last = last;
  }
}
