package cli

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/daemon/winservice"
)

var serviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

func (a *app) serviceCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{Use: "service", Short: "Install or remove the Windows service"}
	cmd.PersistentFlags().StringVar(&name, "name", winservice.DefaultName, "the service's `name`; each bridge on a computer needs its own")
	cmd.AddCommand(a.serviceInstallCommand(&name), &cobra.Command{
		Use:     "uninstall",
		Short:   "Stop the service, and remove it",
		Long:    "Let the service finish what is in flight, and remove it. The configuration and the state stay.",
		Example: "  qbridge service uninstall",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := winservice.Uninstall(cmd.Context(), name); err != nil {
				return asUsageIfNotWindows(err)
			}
			return a.printResult(serviceResult{Service: name}, "removed the service %s", name)
		},
	})
	return cmd
}

func (a *app) serviceInstallCommand(name *string) *cobra.Command {
	var account, passwordFile string
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Have Windows run this program and configuration as a service",
		Long: `Create a service that starts with Windows, restarts after a failure, and logs to the Application event log.
It may read the configuration's folders, and write the state. --log-level and --log-format apply to it.
Run this as administrator. It does not start the service.`,
		Example: `  qbridge service install -c C:\ProgramData\qbridge\qbridge.yaml
  qbridge service install --name qbridge-billing --account CORP\bridge --password-file password.txt`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			in, err := a.installation(*name, account, passwordFile)
			if err != nil {
				return err
			}
			warnings, err := winservice.Install(in)
			if err != nil {
				return asUsageIfNotWindows(err)
			}
			for _, warning := range warnings {
				a.notef("qbridge: warning: %v", warning)
			}
			return a.printResult(serviceResult{Service: in.Name, Installed: true},
				"installed the service %s, which runs as %s; start it with: net start %[1]s", in.Name, cmp.Or(account, winservice.OwnAccount(in.Name)))
		},
	}
	cmd.Flags().StringVar(&account, "account", "", "run as this `user`, rather than as NT SERVICE\\NAME")
	cmd.Flags().StringVar(&passwordFile, "password-file", "", "the `file` that holds that user's password")
	return cmd
}

// installation describes a service that runs this program on the configuration, which must be valid.
func (a *app) installation(name, account, passwordFile string) (*winservice.Installation, error) {
	if !serviceName.MatchString(name) {
		return nil, usageErrorf(`--name takes up to 64 ASCII letters, digits, ".", "_" and "-", not %q`, name)
	}
	if passwordFile != "" && account == "" {
		return nil, usageErrorf("--password-file needs --account")
	}
	password, err := (&connectors.Login{PasswordFile: connectors.Path(passwordFile)}).ReadPassword()
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	// A service starts in a folder of Windows' own.
	if a.configPath, err = filepath.Abs(a.configPath); err != nil {
		return nil, err
	}
	file, err := a.load()
	if err != nil {
		return nil, err
	}
	args := []string{"run", "--" + winservice.Flag, "-c", a.configPath, "--log-level", a.logLevel, "--log-format", a.logFormat}
	in := &winservice.Installation{Name: name, Args: args, Account: account, Password: password}
	return in, in.FillFrom(file)
}

type serviceResult struct {
	Service   string `json:"service"`
	Installed bool   `json:"installed"`
}

func asUsageIfNotWindows(err error) error {
	if errors.Is(err, winservice.ErrNotWindows) {
		return usageErrorf("%w", err)
	}
	return err
}
