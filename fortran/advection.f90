!> The Galerkin matrix of v . grad in the cosine basis of a rectangle, in closed form, for
!> psi = sum of amplitude * 2 sin(pi r x / L1) sin(pi s y / L2) and v = (-d psi/dy, d psi/dx).
module spde_advection
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: list_entries

contains

   !> List the entries as (row, column, value), mode (i, j) being number i * modes(2) + j from 0.
   !> Repeated places add up. `total` counts all entries, and only the first `capacity` are stored.
   pure subroutine list_entries(modes, area, wavenumbers, amplitudes, capacity, rows, columns, &
                                values, total)
      integer(int64), intent(in) :: modes(2), wavenumbers(:, :), capacity
      real(real64), intent(in) :: area, amplitudes(:)
      integer(int64), intent(inout) :: rows(capacity), columns(capacity)
      real(real64), intent(inout) :: values(capacity)
      integer(int64), intent(out) :: total
      real(real64), parameter :: pi = acos(-1.0_real64)
      integer(int64) :: term, a, b, r, s, i, j, k, l
      real(real64) :: factor

      total = 0
      do term = 1, size(amplitudes, kind=int64)
         factor = amplitudes(term)*pi**2/(2*area)
         do a = -1, 1, 2
            do b = -1, 1, 2
               r = a*wavenumbers(1, term)
               s = b*wavenumbers(2, term)
               ! These bounds keep the target mode inside the basis, so no pass is wasted.
               do i = max(0_int64, 1 - modes(1) - r), min(modes(1) - 1, modes(1) - 1 - r)
                  do j = max(0_int64, 1 - modes(2) - s), min(modes(2) - 1, modes(2) - 1 - s)
                     if (j*r == i*s) cycle
                     total = total + 1
                     if (total > capacity) cycle
                     k = abs(i + r)
                     l = abs(j + s)
                     rows(total) = k*modes(2) + l
                     columns(total) = i*modes(2) + j
                     values(total) = factor*real(a*b*(j*r - i*s), real64) &
                                     *(height(i)*height(j))/(height(k)*height(l))
                  end do
               end do
            end do
         end do
      end do
   end subroutine list_entries

   !> The factor that normalises cos(pi n x / L).
   pure real(real64) function height(n)
      integer(int64), intent(in) :: n

      height = merge(1.0_real64, sqrt(2.0_real64), n == 0)
   end function height

end module spde_advection
