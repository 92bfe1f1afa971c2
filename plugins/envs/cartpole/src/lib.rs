//! CartPole, with its whole state in view.

mod cartpole;

sandlot_sdk::environment!(cartpole::CartPole<true>, saves_state);
