// Turns requests into values, and results and errors into bytes.
import { inspect, types } from "node:util";

export const MAX_SUMMARY = 1000;
const MAX_TRACEBACK = 8000;
const RUNNER_FILES = new URL("runner", import.meta.url).href;

// A request or a result of the wrong form. It has no traceback worth showing.
export class Unfit extends Error {}

export const isError = (value) => value instanceof Error || types.isNativeError(value);
export const kindOf = (value) =>
  value?.[Symbol.toStringTag] ?? (value === null ? "null" : typeof value);

// Node 20's JSON can neither read nor write a BigInt. Its digits pass as a string, after this mark.
const MARK = `bigint${Math.random()}${Math.random()}:`.replaceAll(".", "");
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
let wroteBigInt = false;

// Quicker than a search of the text.
function hasHugeNumber(value) {
  for (const lists = [[value]]; lists.length > 0;) {
    const items = lists.pop();
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      if (typeof item === "number") {
        if (Math.abs(item) > Number.MAX_SAFE_INTEGER) return true;
      } else if (typeof item === "object" && item !== null) {
        lists.push(Array.isArray(item) ? item : Object.values(item));
      }
    }
  }
  return false;
}

// An integer that a Number could round becomes a BigInt.
function fromJson(text) {
  const value = JSON.parse(text);
  if (!hasHugeNumber(value)) return value;
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    (/^-?\d{16,}$/.test(token) && !Number.isSafeInteger(+token) ? `"${MARK}${token}"` : token));
  return JSON.parse(marked, (_key, each) =>
    (typeof each === "string" && each.startsWith(MARK) ? BigInt(each.slice(MARK.length)) : each));
}

// In a typed array, NaN stands for a missing value.
export const fromTypedArray = (array) => Array.from(array).map((x) => (Number.isNaN(x) ? null : x));

// Left alone, JSON.stringify would turn NaN into null and a Set into {}.
function strictly(_key, value) {
  if (typeof value === "bigint") {
    wroteBigInt = true;
    return MARK + value;
  }
  if (typeof value === "object" && types.isTypedArray(value)) return fromTypedArray(value);
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no ${value}`);
  }
  if (typeof value === "function" || value?.[Symbol.toStringTag]) {
    throw new TypeError(`JSON has no ${kindOf(value)}`);
  }
  return value;
}

// The same, but slower, and its error names the field.
function withPlaces() {
  const places = new Map();
  return function replace(key, value) {
    const step = Array.isArray(this) ? key : JSON.stringify(key);
    const place = places.has(this) ? `${places.get(this)}[${step}]` : "result";
    try {
      const plain = strictly(key, value);
      if (typeof plain === "object") places.set(plain, place);
      return plain;
    } catch (error) {
      throw new TypeError(`${error.message}, at ${place}`, { cause: error });
    }
  };
}

function toJson(value) {
  try {
    wroteBigInt = false;
    const json = JSON.stringify(value, strictly);
    return wroteBigInt ? json.replace(MARKED, "$1") : json;
  } catch {
    return JSON.stringify(value, withPlaces());
  }
}

const RESULTS = { json: "JSON", text: "text or JSON", bytes: "bytes, text or JSON" };
// It is meant as bytes, and would pass for an array of numbers.
const isBinary = (value) => types.isUint8Array(value) || types.isUint8ClampedArray(value);

export class Codec {
  constructor(data) {
    this.data = data;
    this.form = data === "json" ? "JSON" : data;
    this.utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: data === "text" });
  }

  decode(request) {
    try {
      if (this.data === "json") return fromJson(this.utf8.decode(request));
      return this.data === "text" ? this.utf8.decode(request) : request;
    } catch (error) {
      throw new Unfit(`the request is not ${this.form} (see --data): ${error.message}`);
    }
  }

  // A result that is not of the kind that --data names gives the call a type of its own.
  encode(call, value, jsonEnding = "") {
    try {
      if (this.data === "bytes" && types.isUint8Array(value)) return value;
      const isText = this.data !== "json" && typeof value === "string";
      if (this.data !== "json" && isBinary(value)) {
        throw new TypeError(`its type is ${kindOf(value)}`);
      }
      if (this.data !== (isText ? "text" : "json")) {
        call.replyType ||= isText ? "text/plain; charset=utf-8" : "application/json";
      }
      return Buffer.from(isText ? value : toJson(value ?? null) + jsonEnding);
    } catch (error) {
      const message = `the result is not ${RESULTS[this.data]}: ${error.message}`;
      throw new Unfit(message.slice(0, MAX_SUMMARY));
    }
  }
}

// A line that sums the error up, and then the stack.
export function describe(error) {
  if (error instanceof Unfit) return error.message;
  const [first, ...rest] = inspect(error).split("\n");
  const summary = isError(error) ? `${error.name}: ${error.message}`.split("\n")[0] : first;
  const details = (first === summary ? rest : [first, ...rest])
    .filter((line) => !line.includes(RUNNER_FILES));
  const text = `${summary.slice(0, MAX_SUMMARY)}\n${details.join("\n").slice(0, MAX_TRACEBACK)}`;
  return text.trimEnd();
}
