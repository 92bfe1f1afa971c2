// Uses all of the SDK, as gauge.py does its own.

import { Canvas, Environment, OptionError, box, discrete, multiBinary, multiDiscrete } from "#sandlot";

export default class Gauge extends Environment {
  static summary = 'Shows what it was "given"';
  static options = {
    length: { default: 4, help: "The steps in an episode.", integer: true, min: 1, max: 1000 },
    pay: { default: 1, live: true },
    label: { default: "plain" },
    negate: { default: false },
    levels: { default: "none", choices: ["none", "two"] },
  };

  spec() {
    if (this.options.length === 13) throw new OptionError("length", "13 is unlucky");
    const seen = box(4, { low: [-99, -99, -99, -99], high: [99, 98, 97, 96], features: ["one", "several", "switches", "dial"] });
    return {
      observation: { seen, picture: box([2, 2, 1], { dtype: "u8" }), dice: discrete(100, { criticOnly: true }) },
      action: { one: discrete(3, { masked: true }), several: multiDiscrete([2, 3]), switches: multiBinary(2), dial: box(1, { low: 0, high: 1 }) },
      timeLimit: 6,
      metrics: ["letters"],
      ...(this.options.levels === "two" && { tasks: [{ id: "easy", baseline: 0 }, { id: "hard", split: "test" }], goal: "min" }),
    };
  }

  reset(rng, task = 0) {
    Object.assign(this, { rng, task, steps: 0, last: new Float32Array(4), notes: new Map([[1n, new Set([Infinity])]]) });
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
    return { observation: this.show(), reward: this.task + (negate ? -pay : pay), terminated: this.steps === length };
  }

  render() {
    const canvas = new Canvas(24, [-1, 0], [5, 4]);
    canvas.rectangle([-2, 0], [this.steps, 1], Canvas.INK);
    canvas.disc([this.steps, 3], 1.1, Canvas.BLUE);
    canvas.line([0, 1], [4, this.steps], 0.6, Canvas.ORANGE);
    canvas.polygon([[-1, 4], [1, 3], [0, 1.4]], Canvas.INK);
    return canvas;
  }

  stumble() {
    console.log("about to stumble");
    throw new RangeError("missing");
  }

  metrics() {
    return { letters: this.options.label.length };
  }
}
