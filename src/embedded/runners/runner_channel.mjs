// The worker's side of the second tagged framing: calls come in, and their answers go out.
// Node itself keeps descriptors 3 and 4 from child processes.
import { readSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";

import { MAX_SUMMARY, describe } from "./runner_values.mjs";

const [REQUESTS, ANSWERS] = [3, 4];
const READ_SIZE = 1 << 16;
const WRITE_SIZE = 1 << 16; // More than this is not held back for the end of the loop's turn.
const LOOK_INTERVAL_MS = 1; // A call that looks for its cancel more often pays nothing for it.
const NEWLINE = 10;

// What the runner knows of a call that has not been answered.
class Call {
  cancelled = false;
  streamCancelled = false; // Its caller was reading it part by part.
  paused = false;
  onSteer = null;
  controller = null;
  rejection = null; // STATUS MESSAGE. It is the answer, whatever the function does next.
  replyType = null;
  sentType = null;

  constructor(number, request, about) {
    this.number = number;
    this.request = request;
    this.about = about;
  }

  message(kind, body) {
    return Buffer.concat([Buffer.from(`${kind} ${this.number} ${body.length}\n`), body]);
  }

  // A part or the reply, after its type if that is new.
  content(kind, body) {
    if (!this.replyType || this.replyType === this.sentType) return this.message(kind, body);
    this.sentType = this.replyType;
    return Buffer.concat([this.message("type", Buffer.from(this.replyType)),
      this.message(kind, body)]);
  }

  reply(body) {
    return this.rejection ? this.failure() : this.content("reply", body);
  }

  failure(error, kind = "error") {
    if (this.rejection) return this.message("reject", Buffer.from(this.rejection));
    return this.message(kind, Buffer.from(describe(error)));
  }

  steer(kind, body) {
    this.paused = kind === "pause";
    if (kind === "cancel") {
      this.cancelled = true;
      this.streamCancelled = body.toString() === "stream";
      queueMicrotask(() => this.controller?.abort());
    }
    this.onSteer?.();
  }
}

// What a function gets as `call`.
export class CallArgument {
  #call;
  #channel;
  #vectorized;
  #repeats;
  #files = new Map(); // All those of each field.

  constructor(call, channel, vectorized) {
    const { id = "", caller = null, params = {}, headers = {}, repeats = {}, files = [] } =
      JSON.parse(call.about ?? "{}");
    this.#repeats = repeats;
    for (const { field, name, data } of files) {
      const rest = Buffer.from(data, "base64");
      // The first file begins with the request.
      const whole = this.#files.size > 0 ? rest : Buffer.concat([call.request, rest]);
      const file = { name, data: whole };
      this.#files.set(field, [...this.#files.get(field) ?? [], file]);
    }
    this.id = id;
    this.caller = caller;
    this.params = params;
    this.headers = headers;
    [this.#call, this.#channel, this.#vectorized] = [call, channel, vectorized];
  }

  get files() {
    return Object.fromEntries(Array.from(this.#files, ([field, files]) => [field, files[0]]));
  }

  all = (name) => {
    if (this.#files.has(name)) return [...this.#files.get(name)];
    if (!Object.hasOwn(this.params, name)) return [];
    return [this.params[name], ...Object.hasOwn(this.#repeats, name) ? this.#repeats[name] : []];
  };

  get cancelled() {
    this.#channel.look();
    if (this.#call.cancelled) this.#call.controller?.abort();
    return this.#call.cancelled;
  }

  get signal() {
    this.#call.controller ??= new AbortController();
    void this.cancelled; // Which aborts it, if it is time.
    return this.#call.controller.signal;
  }

  get reply_type() {
    return this.#call.replyType;
  }

  set reply_type(text) {
    if (typeof (text ?? "") !== "string") {
      throw new TypeError(`call.reply_type must be a string, not ${typeof text}`);
    }
    this.#call.replyType = text;
  }

  // An arrow, so that it works when it is taken out of the call.
  reject = (message, status = 400) => {
    if (!Number.isInteger(status) || status < 400 || status > 499) {
      throw new RangeError(`the status of a rejection must be 400 to 499, not ${status}`);
    }
    this.#call.rejection ??= `${status} ${String(message).slice(0, MAX_SUMMARY)}`;
    // With --vectorized, the other calls of the list go on.
    if (!this.#vectorized) throw new Error(`the call was rejected: ${this.#call.rejection}`);
  };
}

export class Channel {
  #onBatch;
  #running = new Map();
  #batch = [];
  #batchSize = 1;
  #about = null;
  #header = ""; // As much of the line as has come.
  #message = null; // The one whose body is being filled.
  #buffer = Buffer.allocUnsafe(READ_SIZE);
  #nextLook = 0;
  #unsent = [];
  #unsentSize = 0;

  // A lone call is a batch of one.
  listen(onBatch, onEnd) {
    this.#onBatch = onBatch;
    // With `onread` the socket keeps nothing back, so `look` can read the same descriptor.
    const onread = { buffer: this.#buffer, callback: (count) => this.#parse(count) };
    new Socket({ fd: REQUESTS, readable: true, writable: false, onread }).on("end", onEnd).resume();
  }

  // Lets a call that keeps the event loop busy learn of its cancel.
  look() {
    const now = performance.now();
    if (now < this.#nextLook) return;
    this.#nextLook = now + LOOK_INTERVAL_MS;
    try {
      this.#parse(readSync(REQUESTS, this.#buffer));
    } catch (error) {
      if (!["EAGAIN", "EBADF"].includes(error.code)) throw error; // The socket closes at the end.
    }
  }

  #parse(count) {
    const chunk = this.#buffer.subarray(0, count);
    for (let at = 0; at < count;) {
      if (!this.#message) {
        const end = chunk.indexOf(NEWLINE, at);
        this.#header += chunk.toString("latin1", at, end < 0 ? count : end);
        if (end < 0) return;
        const [kind, number, length] = this.#header.split(" ");
        this.#message = { kind, number, body: Buffer.allocUnsafe(Number(length)), filled: 0 };
        this.#header = "";
        at = end + 1;
      }
      const message = this.#message;
      const copied = chunk.copy(message.body, message.filled, at);
      message.filled += copied;
      at += copied;
      if (message.filled < message.body.length) return;
      this.#message = null;
      this.#take(message);
    }
  }

  // None of the user's code runs from here, since it could look while the buffer is in use.
  #take({ kind, number, body }) {
    if (kind === "call") {
      const call = new Call(number, body, this.#about);
      this.#about = null;
      this.#running.set(number, call);
      if (this.#batch.push(call) < this.#batchSize) return;
      Promise.resolve(this.#batch).then(this.#onBatch);
      [this.#batch, this.#batchSize] = [[], 1];
    } else if (kind === "about") {
      this.#about = body.toString();
    } else if (kind === "batch") {
      this.#batchSize = Number(number);
    } else if (kind === "cancel" || kind === "pause" || kind === "resume") {
      this.#running.get(number)?.steer(kind, body); // It may have crossed with the answer.
    }
  }

  forget(call) {
    this.#running.delete(call.number);
  }

  send(messages) {
    writeFileSync(ANSWERS, messages);
  }

  // With the others of this turn of the event loop, in one write.
  sendSoon(messages) {
    if (this.#unsent.push(messages) === 1) setImmediate(() => this.#flush());
    this.#unsentSize += messages.length;
    if (this.#unsentSize >= WRITE_SIZE) this.#flush();
  }

  #flush() {
    this.send(Buffer.concat(this.#unsent));
    [this.#unsent, this.#unsentSize] = [[], 0];
  }
}
