// Loads the user's file, finds the function, and tells what kind of function it is.
import { pathToFileURL } from "node:url";

export function giveUp(reason) {
  console.error(reason);
  process.exit(1);
}

// A failed import is left uncaught, since only then does Node show where a syntax error is.
export async function load(file, name) {
  const module = await import(pathToFileURL(file));
  // The exports of CommonJS are all in `default`, and may be one function. If a compiler made
  // them from a module, that module's own `default` is among them.
  const compiled = module.default?.__esModule && "default" in module.default;
  let owner = compiled ? module.default.default : module.default;
  const exported = { ...module.default, ...module, default: owner };
  if (typeof owner === "function") exported[owner.name] ??= owner;
  const [first, ...path] = name.split(".");
  let found = Object.hasOwn(exported, first) ? exported[first] : undefined;
  if (found && compiled) owner = module.default;
  if (!(first in Function.prototype)) found ??= owner?.[first]; // A method of an instance.
  for (const key of path) [owner, found] = [found, found?.[key]];
  if (typeof found === "function") {
    return { handler: found.bind(owner), takesCall: takesCall(found), isAsync: isAsync(found) };
  }
  const names = Object.keys(exported).filter((key) =>
    key && key !== "module.exports" && typeof exported[key] === "function");
  return giveUp(`${file} has no function ${name}; it exports: ${names.join(", ") || "none"}`);
}

const isAsync = (found) => /^Async/.test(found[Symbol.toStringTag]);

const COMMENT_OR_STRING = /\/\/.*|\/\*[^]*?\*\/|(["'`])(?:\\[^]|(?!\1)[^\\])*\1/g;

// Only its source has the names of its parameters. The first may be a pattern, with commas inside.
function takesCall(found) {
  if (found.length < 2) return false; // That counts the parameters before the first default.
  const source = Function.prototype.toString.call(found).replace(COMMENT_OR_STRING, "");
  for (let at = source.indexOf("(") + 1, depth = 0; at < source.length && depth >= 0; at++) {
    if ("([{".includes(source[at])) depth++;
    if (")]}".includes(source[at])) depth--;
    if (source[at] === "," && depth === 0) return /^,\s*call\s*[,)]/.test(source.slice(at));
  }
  return false;
}
