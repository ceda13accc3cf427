const express = require("express");

const app = express();
app.get("/", (request, response) => {
  const name = request.query.name ?? "world";
  response.type("text").send(`Hello, ${name}, from worker ${process.pid}\n`);
});
app.listen(process.env.PORT, "127.0.0.1");
