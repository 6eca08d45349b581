// Usage: node tokens.js KEY ALGORITHM. Prints a JWT, the public JWK and the key's details.
const crypto = require("crypto");
const jose = require("jose");

const [path, alg] = process.argv.slice(2);
const key = crypto.createPrivateKey(require("fs").readFileSync(path));
const jwk = crypto.createPublicKey(key).export({ format: "jwk" });
const details = Object.keys(key.asymmetricKeyDetails);
new jose.SignJWT({ sub: "test" })
  .setProtectedHeader({ alg })
  .sign(key)
  .then((token) => console.log(JSON.stringify({ token, jwk, details })));
