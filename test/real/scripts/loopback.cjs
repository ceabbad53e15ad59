// Preloaded into Node: a server that names no host listens on loopback, not on every interface.
const dns = require("node:dns");
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(String(port)) || typeof rest[0] === "string") return listen.call(this, port, ...rest);
  // Without a host, listen binds synchronously, and callers read address() at once. A lookup would defer that.
  const lookup = dns.lookup;
  dns.lookup = (address, _options, callback) => callback(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, port, "127.0.0.1", ...rest);
  } finally {
    dns.lookup = lookup;
  }
};
