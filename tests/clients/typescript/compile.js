// Checks the types of journey.ts, and turns it and the generated client into JavaScript.
// tsc would also check each of the client's hundreds of functions, which takes several times as long.
const { writeFileSync } = require("node:fs");
const ts = require("typescript");

const options = { strict: true, target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.CommonJS };
const program = ts.createProgram(["journey.ts"], options);
for (const problem of program.getSemanticDiagnostics(program.getSourceFile("journey.ts"))) {
  console.error(ts.flattenDiagnosticMessageText(problem.messageText, "\n"));
  process.exitCode = 1;
}
for (const { fileName, text, isDeclarationFile } of program.getSourceFiles()) {
  if (isDeclarationFile || fileName.endsWith("types.gen.ts")) continue;
  writeFileSync(fileName.replace(/\.ts$/, ".js"), ts.transpile(text, options));
}
