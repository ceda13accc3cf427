// See calls.py.
const { existsSync, writeFileSync } = require("node:fs");

const touch = (name) => writeFileSync(name, "");
const sleep = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);

function* endless() {
  try {
    for (let number = 0; ; number++) {
      yield number;
      sleep();
    }
  } finally {
    touch("closed");
  }
}

function* until_go() {
  touch("started");
  for (; !existsSync("go"); sleep()) yield 0;
  touch("finished");
}

function* typedParts(call) {
  call.reply_type = "text/csv";
  yield 1;
}

function act(request, call) {
  if (request === "spin") {
    touch("started");
    while (!call.cancelled);
    touch("noticed");
  }
  if (request === "reject") call.reject("no städt");
  if (request === "status") call.reject("gone", Number(call.params.status));
  if (request === "catch") {
    try {
      call.reject("caught");
    } catch {
      return "fine";
    }
  }
  if (request === "type") call.reply_type = call.params.type;
  if (request === "typed parts") return typedParts(call);
  if (request === "print") console.log("working");
  return { id: call.id, params: call.params, headers: call.headers, cancelled: call.cancelled };
}

const together = (requests, call) => requests.map((request, index) =>
  (request === "reject" ? call[index].reject("not this one") : call[index].params.n ?? "none"));

function form(request, call) {
  const show = (item) => (typeof item === "string" ? item : [item.name, item.data.toString("hex")]);
  const files = Object.entries(call.files).map(([field, file]) => [field, show(file)]);
  return { request: request.length, params: call.params, files: Object.fromEntries(files),
    all: ["f", "a", "q", "constructor"].map((name) => call.all(name).map(show)) };
}

function* twoRows() {
  yield* [{ n: 1 }, { n: 2 }];
}

const kinds = (request) => ["städt", { n: 1 }, new Set(), twoRows()][request.length];

module.exports = { form, kinds, act, endless,
  until_go, together, with_default: (_, call = "default") => call };
