// See acts.py.
const { execSync } = require("node:child_process");
const { writeFileSync } = require("node:fs");

console.log("loading");
process.on("exit", () => writeFileSync("saved", ""));
setInterval(() => {}, 1000);

function* count(ending) {
  yield 1;
  yield { two: "é" };
  if (ending === "badly") fail();
}

function fail() {
  throw new RangeError("bad städt\nsecond line");
}

const acts = new Map(Object.entries({
  pid: () => process.pid,
  print: () => console.log("reply 5\nwrong"),
  fail,
  nan: () => ({ a: [NaN] }),
  set: () => [new Set([1])],
  count: () => count("well"),
  "count badly": () => count("badly"),
  child: () => execSync("ls -l /proc/$$/fd >child").length,
}));

function together(requests) {
  if (requests.includes("fail")) fail();
  if (requests.includes("short")) return requests.slice(1);
  if (requests.includes("count")) return count("well");
  const odd = { refuse: new Error("not this one"), nan: NaN };
  return requests.map((request) => odd[request] ?? `${request} of ${requests.length}`);
}

module.exports = {
  act: (request) => (acts.has(request) ? acts.get(request)() : request),
  size: (request) => `${request.length}`,
  together,
};

if (require.main === module) throw new Error("run as a program");
