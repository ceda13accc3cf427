// Serves a JavaScript function, in the tagged framing of procpool-worker(7).
// usage: runner.mjs FILE NAME json|text|bytes single|vectorized
//
// Node itself keeps descriptors 3 and 4 from child processes.
import { writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { pathToFileURL } from "node:url";
import { inspect, types } from "node:util";

const MAX_SUMMARY = 1000;
const MAX_TRACEBACK = 8000;
const EXIT_GRACE_MS = 250;

const [file, name, data, mode] = process.argv.splice(2);
const form = data === "json" ? "JSON" : data;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: data === "text" });

// A request or a result of the wrong form. It has no traceback worth showing.
class Unfit extends Error {}

const kindOf = (value) => value?.[Symbol.toStringTag] ?? (value === null ? "null" : typeof value);

// Left alone, JSON.stringify would turn NaN into null and a Set into {}.
function strictly(_key, value) {
  if (types.isTypedArray(value)) return Array.from(value);
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no ${value}`);
  }
  if (typeof value === "function" || value?.[Symbol.toStringTag]) {
    throw new TypeError(`JSON has no ${kindOf(value)}`);
  }
  return value;
}

function decode(request) {
  try {
    if (data === "json") return JSON.parse(utf8.decode(request));
    return data === "text" ? utf8.decode(request) : request;
  } catch (error) {
    throw new Unfit(`the request is not ${form}: ${error.message}`);
  }
}

function encode(value, jsonEnding = "") {
  try {
    if (data === "json") return Buffer.from(JSON.stringify(value ?? null, strictly) + jsonEnding);
    if (data === "text" && typeof value === "string") return Buffer.from(value);
    if (data === "bytes" && types.isUint8Array(value)) return value;
    throw new TypeError(`its type is ${kindOf(value)}`);
  } catch (error) {
    throw new Unfit(`the result is not ${form}: ${error.message}`);
  }
}

const message = (kind, body) => Buffer.concat([Buffer.from(`${kind} ${body.length}\n`), body]);
const send = (messages) => writeFileSync(4, messages);
const isError = (value) => value instanceof Error || types.isNativeError(value);

// The message for an error: a line that sums it up, and then the stack.
function failure(error) {
  if (error instanceof Unfit) return message("error", Buffer.from(error.message));
  const [first, ...rest] = inspect(error).split("\n");
  const summary = isError(error) ? `${error.name}: ${error.message}`.split("\n")[0] : first;
  const details = (first === summary ? rest : [first, ...rest])
    .filter((line) => !line.includes(import.meta.url));
  const text = `${summary.slice(0, MAX_SUMMARY)}\n${details.join("\n").slice(0, MAX_TRACEBACK)}`;
  return message("error", Buffer.from(text.trimEnd()));
}

async function answerEach(handler, requests) {
  for (const request of requests) {
    try {
      const result = await handler(decode(request));
      if (types.isGeneratorObject(result) || result?.[Symbol.asyncIterator]) {
        for await (const value of result) send(message("part", encode(value, "\n")));
        send("reply 0\n");
      } else {
        send(message("reply", encode(result)));
      }
    } catch (error) {
      send(failure(error));
    }
  }
}

function attempt(action) {
  try {
    return action();
  } catch (error) {
    return error;
  }
}

async function callWithList(handler, values) {
  const results = await handler([...values]);
  if (!Array.isArray(results) && !types.isTypedArray(results)) {
    throw new Unfit(`a vectorized function must return a list, not ${kindOf(results)}`);
  }
  if (results.length !== values.length) {
    throw new Unfit(
      `the function took a list of ${values.length} and returned one of ${results.length}`);
  }
  return Promise.all(Array.from(results, (each) => Promise.resolve(each).catch(asError)));
}

const asError = (thrown) => (isError(thrown) ? thrown : new Unfit(inspect(thrown)));

async function answerTogether(handler, requests) {
  const decoded = requests.map((request) => attempt(() => decode(request)));
  const values = decoded.filter((value) => !isError(value));
  const results = values.length === 0 ? [] :
    await callWithList(handler, values).catch((error) => values.map(() => asError(error)));
  send(Buffer.concat(decoded.map((value) => {
    const result = isError(value) ? value : results.shift();
    const reply = isError(result) ? result : attempt(() => encode(result));
    return isError(reply) ? failure(reply) : message("reply", reply);
  })));
}

// Yields the requests of each exchange. Between them, the function's timers and sockets run.
async function* exchanges() {
  const input = new Socket({ fd: 3, readable: true, writable: false })[Symbol.asyncIterator]();
  let unread = Buffer.alloc(0);

  async function fill(length) {
    const chunks = [unread];
    for (let total = unread.length; total < length; total += chunks.at(-1).length) {
      const { value, done } = await input.next();
      if (done) return false;
      chunks.push(value);
    }
    if (chunks.length > 1) unread = Buffer.concat(chunks);
    return true;
  }

  function take(length) {
    const taken = unread.subarray(0, length);
    unread = unread.subarray(length);
    return taken;
  }

  for (let requests = [], count = 1; ;) {
    while (!unread.includes("\n")) if (!await fill(unread.length + 1)) return;
    const [kind, number] = take(unread.indexOf("\n") + 1).toString().split(" ");
    if (kind === "batch") {
      count = Number(number);
    } else if (await fill(Number(number)) && requests.push(take(Number(number))) === count) {
      yield requests;
      [requests, count] = [[], 1];
    }
  }
}

// A failed import is left uncaught, since only then does Node show where a syntax error is.
async function load() {
  const module = await import(pathToFileURL(file));
  // The exports of CommonJS are all in `default`, and may be one function.
  const exported = { ...module.default, ...module };
  if (typeof module.default === "function") exported[module.default.name] ??= module.default;
  const [first, ...path] = name.split(".");
  let owner = module.default;
  let found = Object.hasOwn(exported, first) ? exported[first] : undefined;
  if (!(first in Function.prototype)) found ??= owner?.[first]; // A method of an instance.
  for (const key of path) [owner, found] = [found, found?.[key]];
  if (typeof found === "function") return found.bind(owner);
  const names = Object.keys(exported).filter((key) => key && typeof exported[key] === "function");
  console.error(`${file} has no function ${name}; it exports: ${names.join(", ") || "none"}`);
  return process.exit(1);
}

const handler = await load();
const answer = mode === "vectorized" ? answerTogether : answerEach;
send("ready\n");
for await (const requests of exchanges()) await answer(handler, requests);
// Pending writes get a moment, but a timer or an open socket must not keep exit handlers waiting.
setTimeout(() => process.exit(), EXIT_GRACE_MS).unref();
