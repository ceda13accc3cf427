// shouter.py, for Node.
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

async function main() {
  await sleep(1000 * process.argv[2]);
  console.log("model loaded");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    await sleep(50);
    console.log(line.toUpperCase());
  }
}

main();
