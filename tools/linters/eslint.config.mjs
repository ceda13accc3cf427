import js from "@eslint/js";

const globals = Object.fromEntries(
  ["AbortController", "Buffer", "TextDecoder", "URL", "console", "performance", "process",
    "queueMicrotask", "require", "setImmediate", "setInterval", "setTimeout"]
    .map((name) => [name, "readonly"]));

export default [
  js.configs.recommended,
  { languageOptions: { globals }, rules: { eqeqeq: "error", "max-len": ["error", 100] } },
];
