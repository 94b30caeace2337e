def pytest_runtest_logreport(report):
    """Show a failure at once, since a stage that runs out of time may never reach its summary."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
