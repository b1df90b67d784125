// What messages and artifacts hold, and its JSON form. index.d.ts documents the classes.

import { isUtf8 } from "node:buffer";
import { types } from "node:util";

/** @import { Artifact, Part } from "./index.d.ts" */

const BYTES = "application/octet-stream";

export class File {
  /** @param {Uint8Array} content @param {string} [name] */
  constructor(content, mediaType = BYTES, name) {
    this.content = content;
    this.mediaType = mediaType;
    this.name = name;
  }
}

export class Link {
  /** @param {string} url @param {string} [name] */
  constructor(url, mediaType = BYTES, name) {
    this.url = url;
    this.mediaType = mediaType;
    this.name = name;
  }
}

export class Data {
  /** @param {unknown} value */
  constructor(value) {
    this.value = value;
  }
}

export class Reply {
  /** @param {unknown} content */
  constructor(content) {
    this.content = content;
  }
}

export class Message {
  /** @param {Part[]} parts @param {Record<string, unknown>} metadata */
  constructor(parts, metadata = {}, fromCaller = false) {
    this.parts = parts;
    this.metadata = metadata;
    this.fromCaller = fromCaller;
  }

  get text() {
    const texts = this.parts.map((part) =>
      part instanceof File && part.mediaType.startsWith("text/") && isUtf8(part.content)
        ? new TextDecoder().decode(part.content)
        : part,
    );
    return texts.filter((text) => typeof text === "string").join("\n");
  }
}

/** @param {any} part @returns {Part} */
function readPart(part) {
  if ("text" in part) return part.text;
  if ("data" in part) return new Data(part.data);
  if ("url" in part) return new Link(part.url, part.mediaType, part.filename);
  return new File(Buffer.from(part.raw, "base64"), part.mediaType, part.filename);
}

/** @param {any} message */
export function readMessage(message) {
  return new Message(message.parts.map(readPart), message.metadata, message.role === "ROLE_USER");
}

/** @param {any} artifact @returns {Artifact} */
export function readArtifact({ artifactId, parts, name, description, metadata }) {
  return { id: artifactId, parts: parts.map(readPart), name, description, metadata };
}

/** @param {Blob & { name?: string }} blob */
export async function readBlob(blob) {
  return new File(new Uint8Array(await blob.arrayBuffer()), blob.type || BYTES, blob.name);
}

/** @param {unknown} value @returns {object} */
function writePart(value) {
  if (typeof value === "string") return { text: value.toWellFormed() };
  if (types.isAnyArrayBuffer(value)) return writePart(new Uint8Array(value));
  if (ArrayBuffer.isView(value))
    return writePart(new File(new Uint8Array(value.buffer, value.byteOffset, value.byteLength)));
  if (value instanceof Blob) throw new TypeError("a Blob takes time to read, so return or yield it by itself");
  if (value instanceof Link) return { url: value.url, mediaType: value.mediaType, filename: value.name };
  if (value instanceof File) {
    const { buffer, byteOffset, byteLength } = value.content;
    const raw = Buffer.from(buffer, byteOffset, byteLength).toString("base64");
    return { raw, mediaType: value.mediaType, filename: value.name };
  }
  return { data: value instanceof Data ? value.value : value };
}

/** The fields of a line that carries `value`, which is one part or a whole message. @param {unknown} value */
export function writeContent(value) {
  if (value instanceof Message) return { parts: value.parts.map(writePart), metadata: value.metadata };
  return { parts: [writePart(value)] };
}

/** @param {Artifact} artifact */
export function writeArtifact({ id, parts, name, description, metadata }) {
  return { artifactId: id, parts: parts.map(writePart), name, description, metadata };
}
