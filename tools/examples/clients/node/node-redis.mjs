// With node-redis. One argument is a call; several are sent to one worker, under a lease.
import { createClient } from "redis";

// It never sends a request again, so no option is needed for that.
const pool = createClient({ socket: { path: process.env.PROCPOOL_SOCKET } });
// Without a listener, a lost connection would end the process.
pool.on("error", (error) => console.error(`connection: ${error.message}`));
await pool.connect();

const requests = process.argv.slice(2);
try {
  if (requests.length === 1) {
    console.log(await pool.sendCommand(["CALL", "default", requests[0], "NOWAIT"]));
  } else {
    const [lease] = await pool.sendCommand(["CHECKOUT", "default", "NOWAIT"]);
    for (const request of requests) console.log(await pool.sendCommand(["SEND", lease, request]));
    await pool.sendCommand(["CHECKIN", lease]);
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
  pool.destroy();
}
