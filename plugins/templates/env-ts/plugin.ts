import { Environment, box, discrete } from "#sandlot";
import type { Rng, Spec, Step } from "#sandlot";

export default class Walk extends Environment {
  static summary = "Walk home along a line. Each step costs 1";
  static options = {
    reach: { default: 10, help: "How far from home a walk may start.", integer: true, min: 1, max: 1000 },
  };

  position = 0;

  spec(): Spec {
    return { observation: box(1), action: discrete(2), timeLimit: 50 };
  }

  reset(rng: Rng): number[] {
    this.position = (rng.chance(0.5) ? 1 : -1) * (1 + rng.below(this.options.reach));
    return [this.position];
  }

  step(action: number): Step {
    this.position += action === 1 ? 1 : -1;
    return { observation: [this.position], reward: -1, terminated: this.position === 0 };
  }
}
