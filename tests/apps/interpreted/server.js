// Usage: node server.js KEY CERTIFICATE PORT
const [key, cert] = process.argv.slice(2, 4).map((path) => require("fs").readFileSync(path));

require("https")
  .createServer({ key, cert }, (request, response) => response.end("served"))
  .listen(process.argv[4], "127.0.0.1", () => console.log("listening"));
