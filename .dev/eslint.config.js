import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  {
    languageOptions: { globals: { TextDecoder: "readonly", TextEncoder: "readonly", console: "readonly" } },
    rules: { "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
];
