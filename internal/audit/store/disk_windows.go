package store

import "golang.org/x/sys/windows"

func getFreeDiskBytes(dir string) (free uint64, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	return free, err
}

// syncDir does nothing, because NTFS journals directory entries.
func syncDir(string) error { return nil }
