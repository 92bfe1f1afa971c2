// The WIT package's exports, for an environment.

import { abort } from "sandlot:plugin/host@1.1.0";

import { toImage } from "./canvas.js";
import { Environment, OptionError, values } from "./sandlot.js";
import { Slots, checkKeys, partsOf } from "./slots.js";

/** @import { Option, Space } from "./sandlot.js" */

/** The generated bindings return an error's `payload` as the call's failure. @param {string} message @param {string} [option] */
function failure(message, option) {
  return Object.assign(new Error(message), { payload: { message, option } });
}

/**
 * Makes an exception reach the user with its stack.
 * @template {any[]} Arguments @template Result
 * @param {(...given: Arguments) => Result} call
 * @returns {(...given: Arguments) => Result}
 */
function guarded(call) {
  return (...given) => {
    try {
      return call(...given);
    } catch (error) {
      if (error instanceof OptionError) throw failure(error.message, error.option);
      const frames = error instanceof Error ? (error.stack ?? "").split("\n").filter(Boolean) : [];
      const names = frames.map((frame) => frame.split("@")[0]).filter((name) => name && !name.includes("<"));
      abort([String(error), ...names.slice(0, 8).map((name) => `    in ${name}`), ""].join("\n").trimEnd());
      throw error;
    }
  };
}

/** @param {[string, Option]} entry */
function declare([name, { integer, ...keys }]) {
  const first = Array.isArray(keys.default) ? (keys.default[0] ?? 0) : keys.default;
  const type = typeof first === "boolean" ? "bool" : typeof first === "string" ? "string" : integer ? "int" : "float";
  return { name, type: type + (Array.isArray(keys.default) ? "s" : ""), ...keys };
}

/** @param {[string, Space]} entry */
function part([name, { json, flags }]) {
  return { name, space: json, masked: flags.masked, critic_only: flags.criticOnly, features: flags.features };
}

/** @param {typeof Environment} Own @param {string} name */
export function adopt(Own, name) {
  if (!(Own?.prototype instanceof Environment)) throw new Error("the default export must be a subclass of Environment");
  const { version, summary, abilities } = Own;
  const options = Object.entries(Own.options).map(declare);
  /** @type {Slots} */
  let slots;
  return {
    plugin: { describe: () => JSON.stringify({ format: 1, name, version, summary, kind: "environment", abilities, options }) },
    live: { set: (/** @type {string} */ option, /** @type {number} */ value) => void (values[option] = value) },
    environment: {
      spec: guarded((/** @type {string} */ given) => {
        Object.assign(values, JSON.parse(given));
        const spec = new Own().spec();
        checkKeys("the spec", spec, ["observation", "action", "metrics", "timeLimit", "maxSlots", "tasks", "goal"]);
        const { observation, action, metrics, timeLimit, maxSlots, tasks, goal } = spec;
        for (const task of tasks ?? []) checkKeys("a task", task, ["id", "split", "baseline"]);
        const parts = { observation: partsOf(observation, "obs").map(part), action: partsOf(action, "action").map(part) };
        return JSON.stringify({ format: 1, ...parts, metrics, time_limit: timeLimit, max_slots: maxSlots, tasks, goal });
      }),
      open: guarded((/** @type {string} */ given, /** @type {number} */ count) => {
        Object.assign(values, JSON.parse(given));
        slots = new Slots(Own, count);
      }),
      reset: guarded((/** @type {Parameters<Slots["reset"]>[0]} */ starts) => slots.reset(starts)),
      step: guarded((/** @type {Parameters<Slots["step"]>} */ ...given) => slots.step(...given)),
    },
    render: {
      render(/** @type {number} */ slot) {
        const episode = slots.episodes[slot];
        if (episode.render === Environment.prototype.render) throw failure("it cannot be drawn: it has no `render`");
        return guarded(() => toImage(episode.render()))();
      },
    },
    environmentState: {
      save() {
        try {
          return slots.save();
        } catch (error) {
          throw failure(String(error));
        }
      },
      load: guarded((/** @type {Uint8Array[]} */ states) => slots.load(states)),
    },
  };
}
