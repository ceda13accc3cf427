const express = require("express");
const fs = require("fs");
const { setTimeout: sleep } = require("timers/promises");

const app = express();
app.get("/", async (request, response) => {
  const { name, hold } = request.query;
  if (hold) {
    fs.writeFileSync(`held/${name}`, "");
    while (!fs.existsSync("release")) await sleep(50);
  }
  response.send(`${name} ${process.pid}`);
});
app.listen(process.env.PORT, "127.0.0.1", () => console.log("Example app listening!"));
