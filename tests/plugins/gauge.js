// Uses all of the SDK, as gauge.py does its own.

import { Environment, OptionError, box, discrete, multiBinary, multiDiscrete } from "#sandlot";

export default class Gauge extends Environment {
  static options = {
    length: { default: 4, integer: true, min: 1 },
    pay: { default: 1, live: true },
    label: { default: "plain" },
    negate: { default: false },
  };

  spec() {
    if (this.options.length === 13) throw new OptionError("length", "13 is unlucky");
    return {
      observation: { seen: box(4, { low: -99, high: 99 }), picture: box([2, 2, 1], { dtype: "u8" }), dice: discrete(100, { criticOnly: true }) },
      action: { one: discrete(3, { masked: true }), several: multiDiscrete([2, 3]), switches: multiBinary(2), dial: box(1, { low: 0, high: 1 }) },
      timeLimit: 6,
      metrics: ["letters"],
    };
  }

  reset(rng) {
    Object.assign(this, { rng, steps: 0, last: new Float32Array(4), notes: new Map([[1n, new Set([Infinity])]]) });
    return this.show();
  }

  show() {
    const dice = this.notes.get(1n).has(Infinity) ? this.rng.below(100) : 0;
    return { seen: this.last, picture: [[[this.steps], [1]], [[2], [255]]], dice };
  }

  mask() {
    return [0, 1, 2].map((choice) => choice !== this.steps % 3);
  }

  step({ one, several, switches, dial }) {
    const { length, pay, label, negate } = this.options;
    this.steps++;
    this.last.set([one, several[1], switches[0] + switches[1], dial[0]]);
    if (label === "raise") this.stumble();
    return { observation: this.show(), reward: negate ? -pay : pay, terminated: this.steps === length };
  }

  stumble() {
    console.log("about to stumble");
    throw new RangeError("missing");
  }

  metrics() {
    return { letters: this.options.label.length };
  }
}
