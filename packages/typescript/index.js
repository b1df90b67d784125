export { Data, File, Link, Message, Reply } from "./content.js";
export { serve } from "./runtime.js";
export { Ask, AskForAuth, CallError, Fail, Reject } from "./turn.js";

/** @import { Described, Skill, SkillFunction } from "./index.d.ts" */

/** @param {Described} options @param {SkillFunction<any>} run @returns {Skill} */
export function skill(options, run) {
  return { ...options, run };
}
