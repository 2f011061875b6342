"""The instruments: clocks, disturbance, the audit, memory, findings and the machine."""
