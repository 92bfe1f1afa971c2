// Write Sandlot environments in JavaScript or TypeScript: export a subclass of `Environment` as the default.

export { Canvas } from "./canvas.js";

/**
 * @typedef {import("./canvas.js").Picture} Picture
 * @typedef {{ masked?: boolean, criticOnly?: boolean, features?: string[] }} Flags
 *   An action's space may be `masked`, and an observation's hidden from all but critics. `features` names the entries of
 *   an observed box's last axis.
 * @typedef {{ id: string, split?: "train" | "test", baseline?: number }} Task
 *   A level or a test case. Its `baseline` is the score of the heuristic that is to be beaten.
 * @typedef {"f32" | "i32" | "u8"} Dtype
 * @typedef {{ observation: Space | Record<string, Space>, action: Space | Record<string, Space>, timeLimit?: number,
 *   metrics?: string[], maxSlots?: number, tasks?: Task[], goal?: "max" | "min" }} Spec
 *   One space each, or several by name. Episodes are truncated after `timeLimit` steps. `goal` says which way a task's
 *   score is better, which is the metric `score`, or else the return.
 * @typedef {number | ArrayLike<any> | Record<string, any>} Value
 *   A discrete value is a number, and any other an array, which may be nested or typed. Several parts are an object.
 * @typedef {{ observation: Value, reward: number, terminated?: boolean, truncated?: boolean }} Step
 *   An episode is `terminated` when it is over by its own rules, and `truncated` when it could have gone on.
 * @typedef {{ default: boolean | number | string | number[] | string[], help?: string, integer?: boolean, min?: number,
 *   max?: number, choices?: string[], live?: boolean }} Option
 *   Its type is its default's. Numbers are floats unless `integer` is set. A `live` float can be put on a schedule.
 */

/** The values of one part of an observation or an action. */
export class Space {
  /**
   * @param {object} json @param {Dtype} dtype @param {Flags} flags
   * @param {number} width The numbers in one value.
   * @param {number} choices The entries of its mask.
   */
  constructor(json, dtype, width, choices, flags) {
    this.json = json;
    this.dtype = dtype;
    this.width = width;
    this.choices = choices;
    this.flags = flags;
  }
}

/**
 * An array of numbers. A bound is one number for all values, or a flat array.
 * @param {number | number[]} shape
 * @param {Flags & { low?: number | number[], high?: number | number[], dtype?: Dtype }} [more]
 */
export function box(shape, { low = -Infinity, high = Infinity, dtype = "f32", ...flags } = {}) {
  // JSON writes an infinite bound as null, which is none.
  const json = { type: "box", dtype, shape: [shape].flat(), low: [low].flat(), high: [high].flat() };
  const width = json.shape.reduce((product, size) => product * size, 1);
  return new Space(json, dtype, width, width, flags);
}

/** One integer, from 0 to `n` - 1. @param {number} n @param {Flags} [flags] */
export function discrete(n, flags = {}) {
  return new Space({ type: "discrete", n }, "i32", 1, n, flags);
}

/** An integer for each of several choices. @param {number[]} sizes @param {Flags} [flags] */
export function multiDiscrete(sizes, flags = {}) {
  const choices = sizes.reduce((sum, size) => sum + size, 0);
  return new Space({ type: "multi-discrete", sizes }, "i32", sizes.length, choices, flags);
}

/** `n` switches. @param {number} n @param {Flags} [flags] */
export function multiBinary(n, flags = {}) {
  return new Space({ type: "multi-binary", n }, "i32", n, n, flags);
}

/** Seeded random numbers, from the generator SFC32. */
export class Rng {
  /** @param {bigint} seed */
  constructor(seed) {
    this.state = [0, Number(seed & 0xffffffffn), Number(seed >> 32n), 1];
    for (let round = 0; round < 12; round++) this.uniform();
  }

  /** A number from `low` up to, but not including, `high`. */
  uniform(low = 0, high = 1) {
    const [a, b, c, count] = this.state;
    const bits = (a + b + count) >>> 0;
    this.state = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + bits) | 0, (count + 1) | 0];
    return low + ((high - low) * bits) / 2 ** 32;
  }

  /** A standard normal number. */
  normal() {
    return Math.sqrt(-2 * Math.log(1 - this.uniform())) * Math.cos(this.uniform(0, 2 * Math.PI));
  }

  /** A whole number from 0 to `count` - 1. @param {number} count */
  below(count) {
    return Math.floor(this.uniform(0, count));
  }

  /** True with this probability. @param {number} probability */
  chance(probability) {
    return this.uniform() < probability;
  }
}

/** Says what is wrong with an option. The user is shown its line in the config. */
export class OptionError extends Error {
  /** @param {string} option @param {string} message */
  constructor(option, message) {
    super(message);
    this.option = option;
  }
}

/** The options' values. An instance holds one plugin, so all its objects share them. @type {Record<string, any>} */
export const values = {};

/**
 * One episode at a time. The SDK runs many objects side by side, and applies the time limit.
 *
 * It saves their fields, which may hold numbers, strings, arrays, typed arrays, maps, sets, plain objects and an `Rng`.
 */
export class Environment {
  static summary = "";
  static version = "0.1.0";
  /** `"deterministic"`, if its episodes rightly do not depend on their seeds. @type {string[]} */
  static abilities = [];
  /** @type {Record<string, Option>} */
  static options = {};

  /** Each option's value now. */
  get options() {
    return values;
  }

  /** The spaces, under the options. @returns {Spec} */
  spec() {
    throw new Error("an environment needs `spec`");
  }

  /** Begins an episode, and returns its first observation. All its randomness must come from `rng`.
   * `task` is the position of its task in the spec's list, if that has any.
   * @param {Rng} _rng @param {number} [_task] @returns {Value} */
  reset(_rng, _task) {
    throw new Error("an environment needs `reset`");
  }

  /** Takes one step. The action lies within its space. @param {any} _action @returns {Step} */
  step(_action) {
    throw new Error("an environment needs `step`");
  }

  /** For a masked action: whether each choice is allowed now. For several, an object of those. @returns {Value} */
  mask() {
    throw new Error("a masked action needs `mask`");
  }

  /** Draws the episode as it is now, for `sandlot eval --record`. @returns {Picture} */
  render() {
    throw new Error("it cannot be drawn: it has no `render`");
  }

  /** When an episode ends: the values of the spec's metrics. @returns {Record<string, number>} */
  metrics() {
    return {};
  }
}
