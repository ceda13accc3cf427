// Serves a JavaScript function, in the second tagged framing of procpool-worker(7).
// usage: runner.mjs FILE NAME json|text|bytes single|vectorized
import { setImmediate as nextTurn } from "node:timers/promises";
import { inspect, types } from "node:util";

import { CallArgument, Channel } from "./runner_channel.mjs";
import { giveUp, load } from "./runner_loading.mjs";
import { Codec, Unfit, fromTypedArray, isError, kindOf } from "./runner_values.mjs";

const STOP_SIGNALS = ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"];
const NOTHING = Buffer.alloc(0);

const [file, name, data, mode] = process.argv.splice(2);
const vectorized = mode === "vectorized";
const concurrent = "PROCPOOL_CONCURRENCY" in process.env;
delete process.env.PROCPOOL_CONCURRENCY; // It is not for a pool that the function starts.
// What a call prints must be written before its answer, so that the log can tell whose it is.
for (const output of [process.stdout, process.stderr]) output._handle?.setBlocking?.(true);

const codec = new Codec(data);
const channel = new Channel();
const { handler, takesCall, isAsync } = await load(file, name);

// Under --concurrency procpool always reads, and pauses a stream instead, so a write may block.
const send = (messages) => (concurrent ? channel.sendSoon(messages) : channel.send(messages));
const argument = (call) => new CallArgument(call, channel, vectorized);

// Leaving the loop closes the generator, which runs its `finally`.
async function stream(call, values) {
  for await (const value of values) {
    while (call.paused) await new Promise((resolve) => { call.onSteer = resolve; });
    if (call.rejection) break;
    send(call.content("part", codec.encode(call, value, "\n")));
    // A generator that never waits gives the event loop no turn, in which to read or run others.
    if (concurrent) await nextTurn();
    else channel.look();
    if (concurrent ? call.cancelled : call.streamCancelled) {
      throw new Unfit("the call was cancelled");
    }
  }
  return NOTHING;
}

async function answerEach(calls) {
  for (const call of calls) {
    let answer;
    try {
      const value = codec.decode(call.request);
      const result = await (takesCall ? handler(value, argument(call)) : handler(value));
      const streams = types.isGeneratorObject(result) || result?.[Symbol.asyncIterator];
      answer = call.reply(streams ? await stream(call, result) : codec.encode(call, result));
    } catch (error) {
      answer = call.failure(error);
    }
    channel.forget(call);
    send(answer);
  }
}

const asError = (thrown) => (isError(thrown) ? thrown : new Unfit(inspect(thrown)));

async function callWithList(values, calls) {
  const results = await (takesCall ? handler(values, calls.map(argument)) : handler(values));
  if (!Array.isArray(results) && !types.isTypedArray(results)) {
    throw new Unfit(`a vectorized function must return a list, not ${kindOf(results)}`);
  }
  if (results.length !== calls.length) {
    throw new Unfit(
      `the function took a list of ${calls.length} and returned one of ${results.length}`);
  }
  if (types.isTypedArray(results)) return fromTypedArray(results);
  return Promise.all(Array.from(results, (each) => Promise.resolve(each).catch(asError)));
}

function row(call, result) {
  try {
    return isError(result) ? call.failure(result) : call.reply(codec.encode(call, result));
  } catch (error) {
    return call.failure(error);
  }
}

async function answerTogether(calls) {
  const answers = new Map();
  const values = [];
  for (const call of calls) {
    try {
      values.push(codec.decode(call.request));
    } catch (error) {
      answers.set(call, call.failure(error));
    }
  }
  const fit = calls.filter((call) => !answers.has(call));
  try {
    const results = fit.length === 0 ? [] : await callWithList(values, fit);
    fit.forEach((call, index) => answers.set(call, row(call, results[index])));
  } catch (error) {
    const kind = fit.length > 1 ? "batch-error" : "error";
    for (const call of fit) answers.set(call, call.failure(asError(error), kind));
  }
  for (const call of calls) channel.forget(call);
  send(Buffer.concat(calls.map((call) => answers.get(call))));
}

if (concurrent && !isAsync) {
  giveUp(`--concurrency needs an async function, and ${name} in ${file} is not one; ` +
    "define it with `async`, or use --size for more workers");
}
const answer = vectorized ? answerTogether : answerEach;
let turn = Promise.resolve();
const inTurn = (action) => { turn = turn.then(action); };
channel.send(`ready 2${takesCall ? " params" : ""}${concurrent ? " concurrent" : ""}\n`);
// Between calls, the function's timers and sockets run. At the end Node waits for them, until the
// stop signal that follows --exit-timeout. Left alone, that would skip the exit handlers.
channel.listen(concurrent ? answer : (calls) => inTurn(() => answer(calls)), () => {
  for (const signal of STOP_SIGNALS) process.on(signal, () => process.exit());
});
