// The runner wants a file, and takes what this returns for the stack's outputs.
module.exports = async () => ({ ...(await globalThis.loadProgram()) });
