import js from "@eslint/js";

const globals = Object.fromEntries(
  ["Buffer", "TextDecoder", "console", "process", "require", "setInterval", "setTimeout"]
    .map((name) => [name, "readonly"]));

export default [
  js.configs.recommended,
  { languageOptions: { globals }, rules: { eqeqeq: "error", "max-len": ["error", 100] } },
];
