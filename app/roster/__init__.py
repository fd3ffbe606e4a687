"""Who is enrolled in each project, as ManagementPortal has it."""
