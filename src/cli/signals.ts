/** On SIGINT or SIGTERM, runs `stop` and exits with 0. A second signal ends the process at once. */
export function stopOnSignal(stop: () => Promise<void>): void {
  const signals = ['SIGINT', 'SIGTERM'] as const;
  const onSignal = async (): Promise<void> => {
    for (const signal of signals) process.off(signal, onSignal);
    await stop();
    process.exit(0);
  };
  for (const signal of signals) process.on(signal, onSignal);
}
