// Starts the whole example on loopback. Ctrl-C ends it.
import { spawn, type ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const children: ChildProcess[] = [];
process.on("exit", () => children.forEach((child) => child.kill()));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(0));

/** Resolves when the command has succeeded or, if it is a service, once it listens. */
function start(command: string) {
  const [program, ...words] = command.split(" ");
  const child = spawn(program, words, { stdio: ["ignore", "pipe", "pipe"] });
  const lines: string[] = [];
  children.push(child);
  return new Promise<void>((ready) => {
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on("line", (line) => (line.includes("listening") ? ready() : lines.push(line)));
    }
    child.on("error", (error) => lines.push(error.message));
    child.on("close", (status) => {
      if (status === 0) return ready();
      console.error(`${command} failed:\n${lines.join("\n")}`);
      process.exit(1);
    });
  });
}

if (!existsSync("secrets.env")) {
  const secrets = ["HELPDESK", "HELPDESK_LOGIN", "CONSOLE", "CRM"].map((name) => `${name}_SECRET=${randomBytes(24).toString("hex")}`);
  secrets.push(`WEBHOOK_SECRET=whsec_${randomBytes(24).toString("base64")}`);
  writeFileSync("secrets.env", `${secrets.join("\n")}\n`, { mode: 0o600 });
}
process.loadEnvFile("secrets.env");

await Promise.all(["node provider.ts", "node crm.ts", "capgate serve authz"].map(start));
await start("capgate pin --yes");
await start("capgate policy apply --yes");
await Promise.all(["capgate serve launcher", "capgate serve tools", "capgate serve console"].map(start));
await start("node helpdesk.ts");
console.log("Open http://127.0.0.1:4005 and sign in as employee. Ctrl-C ends the example.");
