// One bundle holds the SDK's runner and the program, so that they share one copy of the SDK.
globalThis.loadProgram = () => import("../../../index.ts");
await import("@pulumi/pulumi/cmd/run/index.js");
