// Evidence against the machine, in what a failed job left behind.

const hardware = /uncorrectable (ECC|HBM|memory|error)|\/dev\/(accel|vfio)\S*.{0,40}input\/output/i;
// Running out of HBM is left out: that is the model's size, and a new chip has no more.
const unusable =
  /(open|opening|access)\W.{0,40}\/dev\/(accel|vfio)|\/dev\/(accel|vfio)\S*.{0,40}(busy|no such)|TPU initialization failed|Failed to initialize TPU system|No (TPU|jellyfish) devices? found|Failed to get global TPU topology/i;
/** A new machine would fail in the same way. Each generation lacks the other's devices, as a job's own `ls` may find. */
const selfInflicted =
  /permission denied|not permitted|already in use by|invalid.argument|invalid --|unknown (command line )?flag|^\W*(ls|lsof|fuser|stat|cat|chmod|chown):/i;
const exception = /^(?:\[[^\]]*\]:? *)?(?:\w+\.)*(\w*(?:Error|Exception))\b/;
/** What a job raises once it finds that it has no chips. */
const aboutChips = /^(\w*Runtime|Assertion|ChildFailed)Error\b|\b(TPUs?|devices?|accelerators?|backend)\b/i;

const showsDevice = (line: string): boolean =>
  hardware.test(line) || (unusable.test(line) && !selfInflicted.test(line));

function isOrdinary(line: string): boolean {
  const found = exception.exec(line);
  if (!found) return false;
  const text = found[1] + line.slice(found[0].length);
  return !aboutChips.test(text.replace(/\S*\/\S*/g, ""));
}

/**
 * A job that outlives a device's complaint and dies of an ordinary error has died of that error.
 * `onError` may run while the job still holds the chips, so only broken hardware counts in its `diagnosis`.
 */
export function hasDeviceError(log: string, diagnosis: string): boolean {
  if (hardware.test(diagnosis)) return true;
  const lines = log.split("\n");
  const last = lines.findLastIndex(showsDevice);
  return last >= 0 && (hardware.test(log) || !lines.slice(last + 1).some(isOrdinary));
}
