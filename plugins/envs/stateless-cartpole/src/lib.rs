//! CartPole without its velocities, which an agent must work out from what it remembers.

#[path = "../../cartpole/src/cartpole.rs"]
mod cartpole;

sandlot_sdk::environment!(cartpole::CartPole<false>, saves_state);
