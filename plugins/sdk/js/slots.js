// Runs many episodes of an `Environment` behind the batched interface.

import { put } from "sandlot:plugin/results@1.1.0";

import { Rng, Space } from "./sandlot.js";
import * as state from "./state.js";

/**
 * @import { Environment, Spec } from "./sandlot.js"
 * @typedef {{ slot: number, seed: bigint, task?: number }} Start
 * @typedef {Float32Array | Int32Array | Uint8Array} Numbers
 */

const STEP_KEYS = ["observation", "reward", "terminated", "truncated"];
const ARRAYS = { f32: Float32Array, i32: Int32Array, u8: Uint8Array };

/** Each part's name and space. @param {Spec["action"]} spaces @param {string} alone @returns {[string, Space][]} */
export function partsOf(spaces, alone) {
  return spaces instanceof Space ? [[alone, spaces]] : Object.entries(spaces);
}

/** @param {any} value @returns {any[]} */
function flatten(value) {
  return typeof value === "object" && value !== null ? Array.from(value).flatMap(flatten) : [value];
}

/** Refuses a misspelt key, which would be ignored. @param {string} what @param {object} given @param {string[]} known */
export function checkKeys(what, given, known) {
  for (const key in given) if (!known.includes(key)) throw new Error(`${what} has \`${key}\`, which is none of: ${known.join(", ")}`);
}

/** @param {string} name @param {Numbers} numbers */
function deliver(name, numbers) {
  put(name, new Uint8Array(numbers.buffer, numbers.byteOffset, numbers.byteLength));
}

/** A part of the observation, or a mask: a row for each slot, and one for each episode that a step has ended. */
class Column {
  /** @param {boolean} isMask @param {string} name @param {Space} space @param {boolean} named @param {number} count */
  constructor(isMask, name, space, named, count) {
    this.isMask = isMask;
    this.name = name;
    this.named = named;
    this.width = isMask ? space.choices : space.width;
    this.rows = new ARRAYS[isMask ? "u8" : space.dtype](count * this.width);
    this.finals = this.rows.slice();
  }

  /** @param {number} index @param {any} whole */
  write(index, whole) {
    const given = this.named ? whole?.[this.name] : whole;
    const row = given?.length === this.width && typeof given[0] !== "object" ? given : flatten(given);
    if (row.length !== this.width || given === undefined) {
      const found = given === undefined ? "no" : row.length;
      const what = this.isMask ? "mask" : "observation";
      throw new Error(`the ${what} \`${this.name}\` has ${found} values, where its space has ${this.width}`);
    }
    const first = index * this.width;
    this.rows.set(row, first);
    // A typed array of integers silently wraps or rounds a value that does not fit, so such values are checked.
    if (this.isMask || this.rows instanceof Float32Array || row.constructor === this.rows.constructor) return;
    for (let entry = 0; entry < this.width; entry++) {
      if (this.rows[first + entry] !== Number(row[entry])) throw new Error(`the observation \`${this.name}\` cannot hold ${row[entry]}`);
    }
  }

  /** @param {number} index */
  row(index) {
    return this.rows.subarray(index * this.width, (index + 1) * this.width);
  }
}

/** An instance of an environment. */
export class Slots {
  /** @param {typeof Environment} Own @param {number} count */
  constructor(Own, count) {
    this.episodes = Array.from({ length: count }, () => new Own());
    this.steps = this.episodes.map(() => 0);
    /** @type {Start[]} */
    this.upcoming = [];
    // `spec` is called on every object, since it may set fields.
    this.spec = this.episodes.map((episode) => episode.spec())[0];
    const { observation, action } = this.spec;
    this.actions = partsOf(action, "action");
    const masked = this.actions.filter(([, space]) => space.flags.masked);
    this.columns = [
      ...partsOf(observation, "obs").map((part) => new Column(false, ...part, !(observation instanceof Space), count)),
      ...masked.map((part) => new Column(true, ...part, masked.length > 1, count)),
    ];
  }

  /** @param {number} index @param {unknown} observation */
  show(index, observation) {
    for (const column of this.columns) column.write(index, column.isMask ? this.episodes[index].mask() : observation);
  }

  /** @param {number} index @param {Start} start */
  begin(index, { seed, task }) {
    this.steps[index] = 0;
    this.show(index, this.episodes[index].reset(new Rng(seed), task));
  }

  observe() {
    for (const { isMask, name, rows } of this.columns) deliver(`${isMask ? "mask" : "obs"}.${name}`, rows);
  }

  /** @param {Start[]} starts */
  reset(starts) {
    for (const start of starts) this.begin(start.slot, start);
    this.observe();
  }

  /** A function from a slot to its action. @param {Uint8Array[]} columns @returns {(index: number) => unknown} */
  unpack(columns) {
    const readers = this.actions.map(([, { dtype, width, json }], part) => {
      const numbers = new ARRAYS[dtype](columns[part].slice().buffer);
      const isNumber = "type" in json && json.type === "discrete";
      return (/** @type {number} */ index) => (isNumber ? numbers[index] : Array.from(numbers.subarray(index * width, (index + 1) * width)));
    });
    if (this.spec.action instanceof Space) return readers[0];
    return (index) => Object.fromEntries(this.actions.map(([name], part) => [name, readers[part](index)]));
  }

  /** @param {Uint8Array[]} actions @param {Start[]} upcoming @param {Uint32Array} idle */
  step(actions, upcoming, idle) {
    for (const start of upcoming) this.upcoming[start.slot] = start;
    const [count, resting, actionOf] = [this.episodes.length, new Set(idle), this.unpack(actions)];
    const [rewards, terminated, truncated] = [new Float32Array(count), new Uint8Array(count), new Uint8Array(count)];
    /** @type {Record<string, number>[]} */
    const ended = [];
    this.episodes.forEach((episode, index) => {
      if (resting.has(index)) return;
      const step = episode.step(actionOf(index));
      if (typeof step?.reward !== "number") throw new Error("`step` must return { observation, reward, terminated }");
      checkKeys("what `step` returned", step, STEP_KEYS);
      this.show(index, step.observation);
      rewards[index] = step.reward;
      terminated[index] = step.terminated ? 1 : 0;
      truncated[index] = ++this.steps[index] >= (this.spec.timeLimit || Infinity) || step.truncated ? 1 : 0;
      if (!terminated[index] && !truncated[index]) return;
      for (const column of this.columns) column.finals.set(column.row(index), ended.length * column.width);
      ended.push(episode.metrics());
      checkKeys("what `metrics` returned", ended[ended.length - 1], this.spec.metrics ?? []);
      this.begin(index, this.upcoming[index]);
    });
    deliver("reward", rewards);
    if (ended.length > 0) {
      deliver("terminated", terminated);
      deliver("truncated", truncated);
      for (const { isMask, name, finals, width } of this.columns) {
        deliver(`${isMask ? "final_mask" : "final"}.${name}`, finals.subarray(0, ended.length * width));
      }
      for (const name of this.spec.metrics ?? []) deliver(`metric.${name}`, Float32Array.from(ended, (own) => own[name]));
    }
    this.observe();
  }

  save() {
    const rows = (/** @type {number} */ index) => this.columns.map((column) => column.row(index));
    return this.episodes.map((own, index) => state.save({ fields: { ...own }, steps: this.steps[index], rows: rows(index) }));
  }

  /** @param {Uint8Array[]} states */
  load(states) {
    states.map(state.load).forEach(({ fields, steps, rows }, index) => {
      Object.assign(this.episodes[index], fields);
      this.steps[index] = steps;
      this.columns.forEach((column, part) => column.row(index).set(rows[part]));
    });
  }
}
