package winservice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
	"golang.org/x/sys/windows/svc/mgr"

	"github.com/qbridge/qbridge/internal/wait"
)

const servicesKey = `SYSTEM\CurrentControlSet\Services\`

// closingTime is what the bridge may need after its drain.
const closingTime = 15 * time.Second

func connect() (*mgr.Mgr, error) {
	manager, err := mgr.Connect()
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return nil, errors.New("the service manager refuses: run this from a prompt that was opened as administrator")
	} else if err != nil {
		return nil, fmt.Errorf("connect to the service manager: %w", err)
	}
	return manager, nil
}

// Install creates the service, to start with Windows, and gives it the rights that it needs. It does not start it.
// After an error there is no service. The warnings are about what the service can run without.
func Install(in *Installation) (warnings []error, err error) {
	manager, err := connect()
	if err != nil {
		return nil, err
	}
	defer func() { _ = manager.Disconnect() }()
	service, err := manager.CreateService(in.Name, in.Program, mgr.Config{
		DisplayName: in.Name, Description: "Carries messages between queuing systems.", StartType: mgr.StartAutomatic, ErrorControl: mgr.ErrorNormal,
		ServiceStartName: cmp.Or(in.Account, OwnAccount(in.Name)), Password: string(in.Password),
	}, in.Args...)
	switch {
	case errors.Is(err, windows.ERROR_SERVICE_EXISTS):
		return nil, fmt.Errorf("there is a service named %s already: uninstall it first, or choose another name with --name", in.Name)
	case errors.Is(err, windows.ERROR_SERVICE_MARKED_FOR_DELETE):
		return nil, fmt.Errorf("an earlier service named %s is still being removed: close the Services window, and try again", in.Name)
	case err != nil:
		return nil, fmt.Errorf("create the service %s: %w", in.Name, err)
	}
	defer func() { _ = service.Close() }()
	if err := prepare(service, in); err != nil {
		return nil, errors.Join(err, service.Delete())
	}
	return slices.DeleteFunc([]error{
		explain("let the service run its program", grant(in.Program, in.Name, runFile)),
		explain("have Windows restart the service after a failure", restartOnFailure(service)),
		explain("have a shutdown wait for the drain", waitAtShutdown(service, in.DrainTimeout+closingTime)),
	}, func(err error) bool { return err == nil }), nil
}

func explain(purpose string, err error) error {
	if err != nil {
		return fmt.Errorf("could not %s: %w", purpose, err)
	}
	return nil
}

// prepare does what the service cannot run without.
func prepare(service *mgr.Service, in *Installation) error {
	if in.Account != "" { // rights go to the service's own identity, which a virtual account has anyway
		sidType := uint32(windows.SERVICE_SID_TYPE_UNRESTRICTED)
		if err := configure(service, windows.SERVICE_CONFIG_SERVICE_SID_INFO, &sidType); err != nil {
			return explain("give the service an identity of its own", err)
		}
	}
	if err := setEnvironment(in.Name, in.Environment); err != nil {
		return explain("set the service's environment", err)
	}
	for _, dir := range in.ConfigDirs {
		if err := grant(dir, in.Name, readFiles); err != nil {
			return explain("let the service read "+dir, err)
		}
	}
	if err := grantState(in.StateDir, in.Name, in.OwnsStateDir); err != nil {
		return explain("let the service write "+in.StateDir, err)
	}
	_ = eventlog.Remove(in.Name) // left by a service that was deleted by other means
	return explain("register with the event log", eventlog.InstallAsEventCreate(in.Name, eventlog.Info|eventlog.Warning|eventlog.Error))
}

// configure sets one of the settings that are a single number.
func configure(service *mgr.Service, setting uint32, value *uint32) error {
	return windows.ChangeServiceConfig2(service.Handle, setting, (*byte)(unsafe.Pointer(value)))
}

func setEnvironment(name string, variables []string) error {
	if len(variables) == 0 {
		return nil
	}
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, servicesKey+name, registry.SET_VALUE)
	if err != nil {
		return err
	}
	return errors.Join(key.SetStringsValue("Environment", variables), key.Close())
}

// restartOnFailure covers crashes and exit codes alike. Windows repeats the last action.
func restartOnFailure(service *mgr.Service) error {
	const forgetAfterSeconds = 3600
	actions := []mgr.RecoveryAction{
		{Type: mgr.ServiceRestart, Delay: 2 * time.Second}, {Type: mgr.ServiceRestart, Delay: 10 * time.Second}, {Type: mgr.ServiceRestart, Delay: time.Minute},
	}
	if err := service.SetRecoveryActions(actions, forgetAfterSeconds); err != nil {
		return err
	}
	return service.SetRecoveryActionsOnNonCrashFailures(true)
}

func waitAtShutdown(service *mgr.Service, limit time.Duration) error {
	return configure(service, windows.SERVICE_CONFIG_PRESHUTDOWN_INFO, new(uint32(limit.Milliseconds())))
}

// Uninstall stops the service, waits for its drain, and removes it. It leaves the configuration and the state.
func Uninstall(ctx context.Context, name string) error {
	manager, err := connect()
	if err != nil {
		return err
	}
	defer func() { _ = manager.Disconnect() }()
	service, err := manager.OpenService(name)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return fmt.Errorf("there is no service named %s", name)
	} else if err != nil {
		return fmt.Errorf("open the service %s: %w", name, err)
	}
	defer func() { _ = service.Close() }()
	command, err := commandOf(name)
	if err != nil {
		return fmt.Errorf("read the service %s: %w", name, err)
	}
	if !slices.Contains(command, "--"+Flag) {
		return fmt.Errorf("the service %s was not installed by qbridge, so it stays", name)
	}
	if err := stop(ctx, service); err != nil {
		return fmt.Errorf("stop the service %s: %w", name, err)
	}
	if err := service.Delete(); err != nil {
		return fmt.Errorf("remove the service %s: %w", name, err)
	}
	_ = eventlog.Remove(name) // it does no harm if it stays
	return nil
}

func commandOf(name string) ([]string, error) {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, servicesKey+name, registry.QUERY_VALUE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = key.Close() }()
	line, _, err := key.GetStringValue("ImagePath")
	if err != nil {
		return nil, err
	}
	return windows.DecomposeCommandLine(line)
}

func stop(ctx context.Context, service *mgr.Service) error {
	for {
		status, err := service.Query()
		if err != nil || status.State == svc.Stopped {
			return err
		}
		if status.State == svc.Running {
			_, err := service.Control(svc.Stop)
			if err != nil && !errors.Is(err, windows.ERROR_SERVICE_NOT_ACTIVE) && !errors.Is(err, windows.ERROR_SERVICE_CANNOT_ACCEPT_CTRL) {
				return err
			}
		}
		if !wait.Sleep(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
}
