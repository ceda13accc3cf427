const express = require("express");

const app = express();
// As if it waited for a database.
app.get("/", (request, response) => setTimeout(() => response.send("Hello, world!\n"), 50));
app.listen(process.env.PORT, "127.0.0.1");
