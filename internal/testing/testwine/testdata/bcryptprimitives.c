/* What Go needs of Windows and Wine 8 lacks. Go's runtime loads this library as it starts. */
#include <string.h>
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }

/*
 * os.RemoveAll first tries FileDispositionInformationEx, and falls back if Windows does not know that class.
 * Wine says "not implemented" instead, which no Windows does. So the call gets the answer of an older Windows.
 */
enum { dispositionEx = 64 };
static const NTSTATUS notImplemented = (NTSTATUS)0xC0000002, invalidInfoClass = (NTSTATUS)0xC0000003;
static NTSTATUS(WINAPI *wineSetInformation)(HANDLE, void *, void *, ULONG, ULONG);

static NTSTATUS WINAPI setInformation(HANDLE file, void *io, void *information, ULONG size, ULONG class) {
	NTSTATUS status = wineSetInformation(file, io, information, size, class);
	return class == dispositionEx && status == notImplemented ? invalidInfoClass : status;
}

/* Go looks the function up later, in ntdll's table of exports. That holds offsets, so this library must lie above ntdll. */
BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved) {
	if (reason != DLL_PROCESS_ATTACH) return TRUE;
	BYTE *ntdll = (BYTE *)GetModuleHandleW(L"ntdll.dll");
	ULONG_PTR offset = (BYTE *)setInformation - ntdll;
	IMAGE_NT_HEADERS *headers = (void *)(ntdll + ((IMAGE_DOS_HEADER *)ntdll)->e_lfanew);
	IMAGE_EXPORT_DIRECTORY *exports = (void *)(ntdll + headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_EXPORT].VirtualAddress);
	DWORD *names = (void *)(ntdll + exports->AddressOfNames), *functions = (void *)(ntdll + exports->AddressOfFunctions), protection;
	WORD *ordinals = (void *)(ntdll + exports->AddressOfNameOrdinals);
	for (DWORD i = 0; i < exports->NumberOfNames && offset <= MAXDWORD; i++) {
		DWORD *entry = &functions[ordinals[i]];
		if (strcmp((char *)ntdll + names[i], "NtSetInformationFile") == 0 && VirtualProtect(entry, sizeof *entry, PAGE_READWRITE, &protection)) {
			wineSetInformation = (void *)(ntdll + *entry);
			*entry = (DWORD)offset;
			VirtualProtect(entry, sizeof *entry, protection, &protection);
		}
	}
	return TRUE;
}
