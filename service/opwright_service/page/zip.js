// The members of an npz file.

const END = 0x06054b50;
const DEFLATED = 8;
const LONGEST_TAIL = 0xffff + 22;

const viewOf = async (blob) => new DataView(await blob.arrayBuffer());

export const isZip = async (file) => (await file.slice(0, 4).text()) === "PK\x03\x04";

/** Each member's name, comment, and a function that gives its content. */
export async function unzip(file) {
  const tail = await viewOf(file.slice(-LONGEST_TAIL));
  let end = tail.byteLength - 22;
  while (end >= 0 && tail.getUint32(end, true) !== END) end--;
  if (end < 0) throw new Error("it is cut short");
  const listing = await viewOf(file.slice(tail.getUint32(end + 16, true)));
  const text = (start, length) => new TextDecoder().decode(new Uint8Array(listing.buffer, start, length));
  const members = [];
  for (let at = 0, left = tail.getUint16(end + 10, true); left > 0; left--) {
    const [method, name, extra, comment] = [10, 28, 30, 32].map((offset) => listing.getUint16(at + offset, true));
    const [size, header] = [20, 42].map((offset) => listing.getUint32(at + offset, true));
    const local = await viewOf(file.slice(header, header + 30));
    const start = header + 30 + local.getUint16(26, true) + local.getUint16(28, true);
    const stored = file.slice(start, start + size);
    const content = async () =>
      method === DEFLATED
        ? new Response(stored.stream().pipeThrough(new DecompressionStream("deflate-raw"))).blob()
        : stored;
    members.push({ name: text(at + 46, name), comment: text(at + 46 + name + extra, comment), content });
    at += 46 + name + extra + comment;
  }
  return members;
}
