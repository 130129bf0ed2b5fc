// The relay of sandbox_proxy.go, for a container that cannot run ralph's own binary.
const links = new Map();
let next = 0, pending = Buffer.alloc(0);

function send(id, data) {
  const head = Buffer.alloc(8);
  head.writeUInt32BE(id, 0);
  head.writeUInt32BE(data.length, 4);
  process.stdout.write(Buffer.concat([head, data]));
}

require("net").createServer({ allowHalfOpen: true }, link => {
  const id = ++next;
  links.set(id, link);
  link.on("data", data => send(id, data));
  link.on("end", () => send(id, Buffer.alloc(0)));
  link.on("error", () => send(id, Buffer.alloc(0)));
  link.on("close", () => links.delete(id));
}).listen(3128, "127.0.0.1", () => process.stdout.write("\n"));

process.stdin.on("end", () => process.exit());
process.stdin.on("data", data => {
  pending = Buffer.concat([pending, data]);
  while (pending.length >= 8 && pending.length >= 8 + pending.readUInt32BE(4)) {
    const link = links.get(pending.readUInt32BE(0)), end = 8 + pending.readUInt32BE(4);
    if (link) end > 8 ? link.write(pending.subarray(8, end)) : link.end();
    pending = pending.subarray(end);
  }
});
