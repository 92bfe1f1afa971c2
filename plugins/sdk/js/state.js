// Saves an episode's fields as JSON, with tags for what JSON lacks.

import { Rng } from "./sandlot.js";

/** @type {Record<string, any>} */
const CONTAINERS = {
  Map, Set, Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array, Float32Array,
  Float64Array,
};

/** @param {any} value @returns {any} */
function tagged(value) {
  if (typeof value === "number") return Number.isFinite(value) ? value : ["number", String(value)];
  if (typeof value === "bigint" || value === undefined) return [typeof value, String(value)];
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  const kind = Array.isArray(value) ? "Array" : Object.keys(CONTAINERS).find((name) => value.constructor === CONTAINERS[name]);
  if (kind) return [kind, Array.from(value, tagged)];
  if (value instanceof Rng) return ["Rng", value.state];
  if (value.constructor === Object) return ["Object", tagged(Object.entries(value))];
  throw new Error(`a field holds a ${value.constructor?.name}, which cannot be saved`);
}

/** @param {any} saved @returns {any} */
function untagged(saved) {
  if (!Array.isArray(saved)) return saved;
  const [kind, content] = saved;
  switch (kind) {
    case "number": return Number(content);
    case "bigint": return BigInt(content);
    case "undefined": return undefined;
    case "Array": return content.map(untagged);
    case "Rng": return Object.assign(new Rng(0n), { state: content });
    case "Object": return Object.fromEntries(untagged(content));
    default: return new CONTAINERS[kind](content.map(untagged));
  }
}

/** @param {object} fields */
export function save(fields) {
  return new TextEncoder().encode(JSON.stringify(tagged(fields)));
}

/** @param {Uint8Array} bytes */
export function load(bytes) {
  return untagged(JSON.parse(new TextDecoder().decode(bytes)));
}
