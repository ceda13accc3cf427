// See waits.py. Nothing can interrupt a promise, so `act` looks at its call.
const { existsSync, writeFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const running = new Set();
let made = 0;

async function* endless() {
  try {
    for (; ; made++) yield "x".repeat(1000);
  } finally {
    writeFileSync("closed", "");
  }
}

async function* count(total) {
  for (let number = 0; number < total; number++) yield number;
}

async function act([what, value], call) {
  if (what === "wait") {
    running.add(value);
    while (!existsSync("go") && !call.signal.aborted) await sleep(10);
    running.delete(value);
  }
  while (what === "stubborn" && !existsSync("go")) await sleep(10);
  if (what === "block") {
    writeFileSync("started", "");
    while (!existsSync("go")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
  }
  if (what === "fail") throw new Error(value);
  if (what === "exit") process.exit(3);
  if (what === "stream") return value ? count(value) : endless();
  return { running: running.size, made }[what] ?? value;
}

async function with_call(_, call) {
  await sleep(10);
  return call.params.n === "0" ? call.reject("zero") : call.params.n;
}

module.exports = { act, with_call, plain: (request) => request };
