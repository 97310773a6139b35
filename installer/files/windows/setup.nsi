; Installs for one user. installer/packages/windows.py fills in the names between at signs.
!if /FileExists "${NSISDIR}\Stubs\lzma_solid-amd64-unicode"
  Target amd64-unicode ; which Wine runs without its 32-bit half
!else
  Target x86-unicode
!endif
@COMPRESSION@
RequestExecutionLevel user
ManifestDPIAware true
ManifestSupportedOS Win10

!include LogicLib.nsh
!include MUI2.nsh
!include FileFunc.nsh
!include WinVer.nsh
!include x64.nsh

!define CLASSES "Software\Classes"
!define PROGRAM_ID "ModelStudio.Model"
!define UNINSTALL_KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\ModelStudio"
!define PYTHON "$INSTDIR\runtime\pythonw.exe"
!define ICON "$INSTDIR\model-studio.ico"
!define LISTING "$INSTDIR\model-studio-files.txt"

Name "Model Studio"
BrandingText "Model Studio @VERSION@"
OutFile "@OUT@"
InstallDir "$LOCALAPPDATA\Programs\Model Studio"
InstallDirRegKey HKCU "${UNINSTALL_KEY}" InstallLocation
VIProductVersion "@VERSION@.0"
VIAddVersionKey ProductName "Model Studio"
VIAddVersionKey FileDescription "Model Studio Setup"
VIAddVersionKey FileVersion "@VERSION@"
VIAddVersionKey LegalCopyright "Apache License 2.0"

!define MUI_ICON "@ICON@"
!define MUI_UNICON "@ICON@"
!define MUI_ABORTWARNING
!define MUI_DIRECTORYPAGE_TEXT_TOP "Model Studio will be installed for you alone, in the folder below. \
  An older version there is replaced, and your settings and recipes are kept."
!define MUI_PAGE_CUSTOMFUNCTION_LEAVE CheckFolder
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!define MUI_FINISHPAGE_TEXT "Model Studio is installed. You will find it in the Start menu."
!define MUI_FINISHPAGE_RUN
!define MUI_FINISHPAGE_RUN_FUNCTION Start
!insertmacro MUI_PAGE_FINISH
!define MUI_UNCONFIRMPAGE_TEXT_TOP "Model Studio will be removed. Your settings, recipes and models are kept."
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Refuse WHY
  MessageBox MB_OK|MB_ICONEXCLAMATION "${WHY}" /SD IDOK
  Abort
!macroend

!macro ForEachSuffix DO
@EACH_SUFFIX@
!macroend

; This adds to "Open with", and leaves the default program as it is.
!macro Offer SUFFIX
  WriteRegStr HKCU "${CLASSES}\${SUFFIX}\OpenWithProgids" "${PROGRAM_ID}" ""
!macroend

; The keys stay, since other programs share them.
!macro Withdraw SUFFIX
  DeleteRegValue HKCU "${CLASSES}\${SUFFIX}\OpenWithProgids" "${PROGRAM_ID}"
!macroend

!macro ChangePath VERB
  ExecWait '"${PYTHON}" -I "$INSTDIR\runtime\user_path.py" ${VERB} "$INSTDIR\bin"'
  SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=2000
!macroend

; The installer and the uninstaller each need their own copy.
!macro Shared UN
  ; A library that is in use cannot be opened for writing.
  Function ${UN}RefuseIfRunning
    ${If} ${FileExists} "$INSTDIR\runtime\python@PYTHON_DIGITS@.dll"
      ClearErrors
      FileOpen $0 "$INSTDIR\runtime\python@PYTHON_DIGITS@.dll" a
      ${If} ${Errors}
        !insertmacro Refuse "Model Studio is running. Close it, and try again."
      ${EndIf}
      FileClose $0
    ${EndIf}
  FunctionEnd

  Function ${UN}RemoveListedFiles
    ClearErrors
    FileOpen $0 "${LISTING}" r
    ${IfThen} ${Errors} ${|} Return ${|}
    DetailPrint "Removing the installed files"
    SetDetailsPrint none
    ${Do}
      ClearErrors
      FileReadUTF16LE $0 $1
      ${IfThen} ${Errors} ${|} ${Break} ${|}
      StrCpy $1 $1 -2
      Delete "$INSTDIR\$1"
      ${IfThen} ${FileExists} "$INSTDIR\$1" ${|} RMDir "$INSTDIR\$1" ${|}
    ${Loop}
    FileClose $0
    SetDetailsPrint both
  FunctionEnd
!macroend
!insertmacro Shared ""
!insertmacro Shared "un."

Function .onInit
  ${IfNot} ${AtLeastWin10}
  ${OrIfNot} ${RunningX64}
    !insertmacro Refuse "Model Studio needs a 64-bit Windows 10 or newer."
  ${EndIf}
FunctionEnd

Function un.onInit
  Call un.RefuseIfRunning
FunctionEnd

Function CheckFolder
  StrLen $0 $INSTDIR
  ${If} $0 > @LONGEST_FOLDER@
    !insertmacro Refuse "That folder's path is too long for Windows. Choose one of at most @LONGEST_FOLDER@ characters."
  ${EndIf}
  ReadRegStr $1 HKCU "${UNINSTALL_KEY}" InstallLocation
  ${If} $1 != ""
  ${AndIf} $1 != $INSTDIR
  ${AndIf} ${FileExists} "$1\Uninstall.exe"
    !insertmacro Refuse "Model Studio is already in $1. Choose that folder, or uninstall it first."
  ${EndIf}
  ${DirState} $INSTDIR $0
  ${If} $0 = 1
  ${AndIfNot} ${FileExists} "${LISTING}"
    !insertmacro Refuse "That folder holds other files. Choose a new or empty folder."
  ${EndIf}
  Call RefuseIfRunning
FunctionEnd

Function Start
  SetOutPath $PROFILE
  Exec '"${PYTHON}" -I -m studio'
FunctionEnd

Section
  ${IfThen} ${Silent} ${|} Call CheckFolder ${|}
  Call RemoveListedFiles
  SetOutPath $INSTDIR
  ; These two come first, so that an installation that is cut short can be repeated or removed.
  File "/oname=${LISTING}" "@LISTING@"
  WriteUninstaller "$INSTDIR\Uninstall.exe"
  File /r "@EVERYTHING@"

  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayName "Model Studio"
  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayVersion "@VERSION@"
  WriteRegStr HKCU "${UNINSTALL_KEY}" DisplayIcon "${ICON}"
  WriteRegStr HKCU "${UNINSTALL_KEY}" InstallLocation $INSTDIR
  WriteRegStr HKCU "${UNINSTALL_KEY}" UninstallString '"$INSTDIR\Uninstall.exe"'
  WriteRegStr HKCU "${UNINSTALL_KEY}" QuietUninstallString '"$INSTDIR\Uninstall.exe" /S'
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" EstimatedSize @KILOBYTES@
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoModify 1
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" NoRepair 1

  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}" "" "Trained model"
  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}\DefaultIcon" "" "${ICON}"
  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}\Application" ApplicationName "Model Studio"
  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}\Application" ApplicationIcon "${ICON}"
  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}\shell\open" FriendlyAppName "Model Studio"
  WriteRegStr HKCU "${CLASSES}\${PROGRAM_ID}\shell\open\command" "" '"${PYTHON}" -I -m studio "%1"'
  !insertmacro ForEachSuffix Offer
  ${RefreshShellIcons}
  !insertmacro ChangePath add

  SetOutPath $PROFILE ; which becomes the shortcut's working folder
  CreateShortcut "$SMPROGRAMS\Model Studio.lnk" "${PYTHON}" "-I -m studio" "${ICON}" 0 SW_SHOWNORMAL "" "@SUMMARY@"
SectionEnd

Section Uninstall
  !insertmacro ChangePath remove
  Delete "$SMPROGRAMS\Model Studio.lnk"
  !insertmacro ForEachSuffix Withdraw
  DeleteRegKey HKCU "${CLASSES}\${PROGRAM_ID}"
  ${RefreshShellIcons}
  Call un.RemoveListedFiles
  Delete "${LISTING}"
  Delete "$INSTDIR\Uninstall.exe"
  SetOutPath $TEMP
  RMDir $INSTDIR
  DeleteRegKey HKCU "${UNINSTALL_KEY}"
SectionEnd
