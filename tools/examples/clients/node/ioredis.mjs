// With ioredis. One argument is a call; several are sent to one worker, under a lease.
import Redis from "ioredis";

const pool = new Redis({
  path: process.env.PROCPOOL_SOCKET,
  autoResendUnfulfilledCommands: false, // Never send a request again.
});

const requests = process.argv.slice(2);
try {
  if (requests.length === 1) {
    console.log(await pool.call("CALL", "default", requests[0], "NOWAIT"));
  } else {
    const [lease] = await pool.call("CHECKOUT", "default", "NOWAIT");
    for (const request of requests) console.log(await pool.call("SEND", lease, request));
    await pool.call("CHECKIN", lease);
  }
} catch (error) {
  const code = error.message.split(" ")[0];
  if (code === "FULL") {
    console.error(`safe to try again: ${error.message}`);
    process.exitCode = 75;
  } else if (code === "CRASHED") {
    console.error(`it may have run: ${error.message}`);
    process.exitCode = 70;
  } else {
    throw error;
  }
} finally {
  pool.disconnect();
}
