package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
)

// raceLogVariable names the environment variable with the path prefix of the child processes' race reports.
const raceLogVariable = "HARNESS_RACE_LOG"

// isRaceEnabled reports whether the test binary was built with -race.
func isRaceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// redirectRaceReports makes each child process write its race reports to a file in directory.
// The exit code would not be enough: tests kill gateways, and most do not check the code.
func redirectRaceReports(directory string) error {
	prefix := filepath.Join(directory, "race")
	if err := os.Setenv(raceLogVariable, prefix); err != nil {
		return err
	}
	return os.Setenv("GORACE", fmt.Sprintf(`%s atexit_sleep_ms=0 log_path="%s"`, os.Getenv("GORACE"), prefix))
}

// checkRaceReport fails the test if the process pid has reported a data race.
func checkRaceReport(t testing.TB, pid int) {
	path := os.Getenv(raceLogVariable) + "." + strconv.Itoa(pid)
	if report, err := os.ReadFile(path); err == nil {
		t.Errorf("process %d reported a data race:\n%s", pid, report)
	}
}

// findRaceReports returns an error with the race reports of all child processes, or nil if there are none.
// It also covers the processes that StartProcess did not start.
func findRaceReports(directory string) error {
	paths, err := filepath.Glob(filepath.Join(directory, "race.*"))
	if err != nil || len(paths) == 0 {
		return err
	}
	var reports []byte
	for _, path := range paths {
		report, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		reports = append(reports, report...)
	}
	return fmt.Errorf("%d child processes reported a data race:\n%s", len(paths), reports)
}
